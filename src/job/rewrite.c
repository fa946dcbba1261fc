/* rewrite [OPTIONS] MODEL.onnx */
#include "job/commands.h"

#include "genai/config.h"
#include "job/calibrate.h"
#include "job/gates.h"
#include "job/open.h"
#include "job/run_reports.h"
#include "job/settings.h"
#include "job/verification.h"
#include "passes/passes.h"
#include "report/record.h"
#include "runtime/library.h"
#include "survey/interface.h"
#include "target/capture.h"

typedef struct RewriteJob {
    Job *job;
    const Options *options;
    Error *err;
    Calibrator calibrator;
    Draft draft;
    Model *original; /* a second reading of the input, only for a diff */
    Diff diff;
    Verification verification;
} RewriteJob;

static bool compare_graphs(RewriteJob *work)
{
    Workers workers = workers_for(work->options);
    ModelPair models = {
        .a = work->original, .b = work->draft.model, .workers = &workers, .err = work->err};
    work->draft.run.diff = &work->diff;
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
        return scratch_write_model(&job->scratch.result, work->draft.model, &workers, work->err);
    return writer_stage(&job->writer, &workers, work->err) ? writer_staged_path(&job->writer)
                                                           : NULL;
}

static bool stage_and_verify(RewriteJob *work)
{
    const Options *options = work->options;
    Run *run = &work->draft.run;
    if (run->failures.count || (options->dry_run && !options->verify))
        return true;
    const char *staged = stage_files(work);
    if (!staged || !options->verify)
        return staged != NULL;
    Subject subjects[] = {{.name = run->input, .file = run->input},
                          {.name = work->draft.model->path, .file = staged}};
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
    Run *run = &work->draft.run;
    Draft *draft = &work->draft;
    if (!(options->calibrates ? begin_calibration(job, &work->calibrator, draft)
                              : make_draft(job, NULL, draft)) ||
        !check_report_names(job, run, draft->model) ||
        (options->calibrates && !calibrate(job, &work->calibrator, draft)))
        return false;
    bool shows_changes = options->diff || options->html || options->markdown;
    if (shows_changes) {
        work->original = open_model(run->input, work->err);
        if (!work->original)
            return false;
    }
    work->draft.model->path =
        run->outputs.at[0].path; /* from here on, messages are about the result */
    check_ledger(job, run);
    if (shows_changes && !compare_graphs(work))
        return false;
    if (!stage_and_verify(work))
        return false;

    run->is_dry = options->dry_run || run->failures.count;
    if (!give_reports(job, run))
        return false;
    if (work->original)
        writer_close_replaced(&job->writer, work->original);
    if (run->is_dry || writer_commit(&job->writer, work->err))
        return true;
    run->is_dry = true;
    PUSH(&job->arena, &run->failures, job->err.message);
    retract_report(job, record_run(run));
    return false;
}

/* It changes the model, which has been written by now. */
static bool describe_for_genai(Job *job, Draft *draft, GenaiModel *result)
{
    result->target = draft->run.target;
    result->ops_library = draft->run.needs_ops_library ? OPS_LIBRARY : NULL;
    if (!unfuse_kernels(draft->model, &(size_t){0}, &job->err) ||
        !tidy_model(draft->model, &job->err))
        return false;
    find_interface(draft->model);
    result->driving = describe_driving(draft->model, &job->arena);
    result->can_be_captured = can_be_captured(draft->model, result->target.provider, &job->arena);
    return true;
}

rewrite_status run_rewrite(Job *job)
{
    RewriteJob work = {.job = job, .options = &job->options, .err = &job->err};
    bool ok = run_steps(&work), has_passed = !work.draft.run.failures.count;
    ok = ok && (!job->part || describe_for_genai(job, &work.draft, job->part->result));
    writer_free(&job->writer);
    scratch_free(&job->scratch);
    calibrator_free(&work.calibrator);
    draft_free(&work.draft);
    model_free(work.original);
    if (!ok)
        return REWRITE_ERROR;
    return has_passed ? REWRITE_OK : REWRITE_CHECK_FAILED;
}
