/* rewrite [OPTIONS] MODEL.onnx */
#include "job/commands.h"

#include "engine/audit.h"
#include "files/folder.h"
#include "job/gates.h"
#include "job/open.h"
#include "job/run_reports.h"
#include "job/settings.h"
#include "job/targeting.h"
#include "job/verification.h"
#include "os/path.h"
#include "passes/passes.h"

typedef struct RewriteJob {
    Job *job;
    const Options *options;
    Error *err;
    Model *model;
    Model *original; /* a second reading of the input, only for a diff */
    Ledger ledger;
    Diff diff;
    Verification verification;
    Run run;
} RewriteJob;

static bool transform(RewriteJob *work)
{
    Model *model = work->model;
    Ledger *ledger = &work->ledger;
    Run *run = &work->run;
    Judge judge = judge_for(run->target.provider, &ledger->arena);
    Baseline baseline = take_baseline(model, &judge);
    Settings settings;
    if (!make_settings(work->options, model, run->target, ledger, &settings, work->err))
        return false;
    fit_versions_to_input(&settings, &baseline);
    run->target = settings.target;
    run->dtype = settings.dtype;
    run->nodes_before = model_live_nodes(model);
    EACH (source, model->sources)
        run->bytes_before += (*source)->status.size;

    if (!run_pipeline(pipeline(), &work->options->selection, model, &settings, ledger, work->err))
        return false;
    raise_ir_version(model, &baseline);

    Support support;
    if (!audit_result(model, &baseline, &settings, &judge, ledger, &support, work->err))
        return fail_in(work->err, "%s", model->path);
    run->nodes_after = model_live_nodes(model);
    run->minimum_version = support.since;
    run->obstacle = support.node || support.since > newest_release() ? support.obstacle : NULL;
    run->needs_ops_library = uses_own_operators(model);
    return true;
}

static const char *default_output(Arena *arena, const char *input)
{
    size_t stem = strlen(input);
    if (stem > strlen(MODEL_EXTENSION) && has_model_name(input))
        stem -= strlen(MODEL_EXTENSION);
    return arena_printf(arena, "%.*s.rewritten" MODEL_EXTENSION, (int)stem, input);
}

static bool plan_files(RewriteJob *work)
{
    Arena *arena = &work->job->arena;
    Writer *writer = &work->job->writer;
    const Options *options = work->options;
    Run *run = &work->run;
    const char *path = options->output ? options->output : default_output(arena, run->input);
    if (!writer_plan(writer, work->model, path, options->link_weights, work->err))
        return false;
    const Layout *layout = &writer->layout;
    PUSH(arena, &run->outputs, (FileSize){.path = path, .size = layout->model.size});
    if (writer->data_path)
        PUSH(arena, &run->outputs,
             (FileSize){.path = writer->data_path, .size = layout->data.size});
    EACH (location, layout->linked)
        PUSH(arena, &run->linked, path_join(arena, path_folder(arena, path), *location));
    run->bytes_after = layout->model.size + layout->data.size + layout->linked_size;
    return true;
}

static bool compare_graphs(RewriteJob *work)
{
    Workers workers = workers_for(work->options);
    ModelPair models = {
        .a = work->original, .b = work->model, .workers = &workers, .err = work->err};
    work->run.diff = &work->diff;
    return diff_models(&models, true, &work->job->arena, &work->diff);
}

/* Writes the result under hidden names, and gives the path to load it from, or NULL. A dry run's
 * go among the temporary files, since the output folder need not be writable. */
static const char *stage_files(RewriteJob *work)
{
    Job *job = work->job;
    Workers workers = workers_for(work->options);
    if (!work->options->quiet) {
        workers.progress = job->client.progress;
        workers.context = job->client.progress_context;
    }
    if (work->options->dry_run)
        return scratch_write_model(&job->scratch.result, work->model, &workers, work->err);
    return writer_stage(&job->writer, &workers, work->err) ? writer_staged_path(&job->writer)
                                                           : NULL;
}

static bool stage_and_verify(RewriteJob *work)
{
    const Options *options = work->options;
    Run *run = &work->run;
    if (run->failures.count || (options->dry_run && !options->verify))
        return true;
    const char *staged = stage_files(work);
    if (!staged || !options->verify)
        return staged != NULL;
    Subject subjects[] = {{.name = run->input, .file = run->input},
                          {.name = work->model->path, .file = staged}};
    if (!verify_for_job(work->job, subjects, run, &work->verification))
        return false;
    run->verification = &work->verification;
    check_verification(work->job, run);
    return true;
}

/* False for an error, but not for a check that says no. The commit comes last, so that no status
 * but 0 leaves a model behind. */
static bool run_steps(RewriteJob *work)
{
    Job *job = work->job;
    const Options *options = work->options;
    Run *run = &work->run;
    if (!choose_target(options, &job->table, &run->target, &run->target_reason, work->err))
        return false;
    work->model = open_model(run->input, work->err);
    if (!work->model)
        return false;
    bool shows_changes = options->diff || options->html || options->markdown;
    if (shows_changes) {
        work->original = open_model(run->input, work->err);
        if (!work->original)
            return false;
    }

    if (!transform(work) || !plan_files(work) || !check_report_names(job, run, work->model))
        return false;
    work->model->path = job->writer.path; /* from here on, messages are about the result */
    check_ledger(job, run);
    if (shows_changes && !compare_graphs(work))
        return false;
    if (!stage_and_verify(work))
        return false;

    run->is_dry = options->dry_run || run->failures.count;
    if (!give_reports(job, run))
        return false;
    if (run->is_dry || writer_commit(&job->writer, work->err))
        return true;
    retract_report(job, run);
    return false;
}

rewrite_status run_rewrite(Job *job)
{
    RewriteJob work = {.job = job,
                       .options = &job->options,
                       .err = &job->err,
                       .run = {.ledger = &work.ledger, .input = job->options.operands.at[0]}};
    bool ok = run_steps(&work);
    writer_free(&job->writer);
    scratch_free(&job->scratch);
    arena_free(&work.ledger.arena);
    model_free(work.model);
    model_free(work.original);
    if (!ok)
        return REWRITE_ERROR;
    return work.run.failures.count ? REWRITE_CHECK_FAILED : REWRITE_OK;
}
