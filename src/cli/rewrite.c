/* rewrite [OPTIONS] MODEL.onnx */
#include "cli/commands.h"

#include "base/text.h"
#include "cli/config.h"
#include "cli/console.h"
#include "cli/kv_scales.h"
#include "cli/side_file.h"
#include "cli/targeting.h"
#include "engine/audit.h"
#include "files/write.h"
#include "os/path.h"
#include "passes/passes.h"
#include "report/changes.h"
#include "report/findings.h"
#include "report/html.h"
#include "report/record.h"
#include "report/summary.h"

#include <strings.h>

typedef struct Job {
    const Options *options;
    Model *model, *original; /* the second is read only for a comparison */
    Settings settings;
    Error config_trouble;
    Ledger ledger;
    Writer writer;
    Diff diff;
    Verification verification;
    Run run;
    Error *err;
} Job;

static const char *default_output(Arena *arena, const char *input)
{
    size_t length = strlen(input);
    if (length > 5 && strcasecmp(input + length - 5, ".onnx") == 0)
        length -= 5;
    return arena_printf(arena, "%.*s.rewritten.onnx", (int)length, input);
}

static void gather_settings(Job *job)
{
    const Options *options = job->options;
    Settings *settings = &job->settings;
    const Selection *selection = &options->selection;
    bool is_static = selects_feature(selection, "static-cache");
    *settings = (Settings){
        .target = job->run.target,
        .workers = workers_for(options),
        .pads_right = options->pads_right || is_static,
        .max_seq_len = options->max_seq_len,
        .cache_layout = is_static ? CACHE_STATIC : CACHE_AS_EXPORTED,
        .dtype = lets_run(selection, "dtype") ? options->dtype : NO_DTYPE,
        .dtype_exclude = options->dtype_exclude,
        .keeps_io_types = options->keeps_io_types,
        .format = lets_run(selection, "quantize") ? options->format : NULL,
        .block_size = options->block_size,
        .quantize_exclude = options->quantize_exclude,
        .is_version_given = options->ort_version,
    };
    EACH (name, selection->features)
        if (lets_run(selection, *name))
            settings->opted_in[find_pass(*name)->needs] = true;
    if (!settings->max_seq_len &&
        !read_context_length(job->model->path, &settings->max_seq_len, &job->config_trouble))
        settings->max_seq_len_trouble = &job->config_trouble;
    if (settings->target.version < OLDEST_RUNTIME)
        add_warning(&job->ledger,
                    "nothing is known to work before ONNX Runtime %s, so little is fused",
                    format_version(&job->ledger.arena, OLDEST_RUNTIME));
}

static void warn_of_idle_options(Job *job)
{
    const Options *options = job->options;
    bool is_static = job->settings.cache_layout == CACHE_STATIC;
    if (options->pads_anywhere && is_static)
        add_warning(&job->ledger,
                    "--padding any is ignored: static-cache needs padding on the right");
    if (options->max_seq_len && !is_static && !lets_run(&options->selection, "gqa"))
        add_warning(&job->ledger, "--max-seq-len is ignored: neither gqa nor static-cache runs");
    if (options->link_weights && job->model->sources.count <= 1)
        add_warning(&job->ledger, "--link-weights is ignored: the model has no data file");
}

static bool transform(Job *job)
{
    Model *model = job->model;
    Run *run = &job->run;
    Judge judge = judge_for(run->target.provider, &job->ledger.arena);
    Baseline baseline = take_baseline(model, &judge);
    gather_settings(job);
    const char *scale_file = job->options->scale_file;
    if (scale_file &&
        !(job->settings.kv_scales = read_kv_scales(scale_file, &job->ledger.arena, job->err)))
        return false;
    warn_of_idle_options(job);
    fit_versions_to_input(&job->settings, &baseline);
    run->target = job->settings.target;

    run->nodes_before = model_live_nodes(model);
    EACH (source, model->sources)
        run->bytes_before += (uint64_t)(*source)->status.st_size;
    if (!run_pipeline(pipeline(), &job->options->selection, model, &job->settings, &job->ledger,
                      job->err))
        return false;
    raise_ir_version(model, &baseline);
    Support support;
    if (!audit_result(model, &baseline, &job->settings, &judge, &job->ledger, &support, job->err))
        return fail_in(job->err, "%s", model->path);
    run->nodes_after = model_live_nodes(model);
    run->minimum_version = support.since;
    run->obstacle = support.node || support.since > newest_release() ? support.obstacle : NULL;
    run->needs_ops_library = uses_own_operators(model);
    return true;
}

static bool plan_files(Job *job)
{
    Arena *arena = &job->ledger.arena;
    const Writer *writer = &job->writer;
    const char *path =
        job->options->output ? job->options->output : default_output(arena, job->model->path);
    if (!writer_plan(&job->writer, job->model, path, job->options->link_weights, job->err))
        return false;
    Run *run = &job->run;
    PUSH(arena, &run->outputs, (FileSize){.path = path, .size = writer->layout.model.size});
    if (writer->data_path)
        PUSH(arena, &run->outputs,
             (FileSize){.path = writer->data_path, .size = writer->layout.data.size});
    EACH (location, writer->layout.linked)
        PUSH(arena, &run->linked, path_join(arena, path_folder(arena, path), *location));
    run->bytes_after =
        writer->layout.model.size + writer->layout.data.size + writer->layout.linked_size;
    return true;
}

PRINTF(2, 3) static void add_failure(Job *job, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&job->ledger.arena, format, args);
    va_end(args);
    PUSH(&job->ledger.arena, &job->run.failures, text);
    print_problem("failed", text);
}

static void check_gates(Job *job)
{
    const Ledger *ledger = &job->ledger;
    EACH (warning, ledger->warnings)
        print_problem("warning", *warning);
    if (job->options->strict && ledger->warnings.count)
        add_failure(job, "--strict: %zu warning%s", ledger->warnings.count,
                    plural(ledger->warnings.count));
    EACH (each, ledger->tallies) {
        const Tally *tally = *each;
        size_t done = tally->taken + tally->already;
        if (!is_among(job->options->selection.require, tally->pass) || (done && !tally->left.count))
            continue;
        if (tally->idle)
            add_failure(job, "--require %s: the pass did not run: %s", tally->pass, tally->idle);
        else if (!tally->left.count)
            add_failure(job, "--require %s: the model has nothing for it to take", tally->pass);
        else
            add_failure(job, "--require %s: took %zu of %zu %s", tally->pass, done,
                        done + tally->left.count, tally->unit);
        Buffer reasons = {0};
        print_explanation(&reasons, tally);
        fputs(reasons.size ? reasons.bytes : "", stderr);
        buffer_free(&reasons);
    }
}

static bool stage(Job *job)
{
    ProgressBar bar = {0};
    Workers workers = {.threads = job->settings.workers.threads,
                       .progress = job->options->quiet ? NULL : show_progress,
                       .context = &bar};
    bool ok = writer_stage(&job->writer, &workers, job->err);
    clear_progress(&bar);
    return ok;
}

static bool verify(Job *job)
{
    VerifyOptions options = verify_options(job->options);
    Subject subjects[] = {{job->original, job->original->path},
                          {job->model, writer_staged_path(&job->writer)}};
    if (!tidy_model(job->original, job->err) ||
        !verify_models(subjects, &options, &job->ledger.arena, &job->verification, job->err))
        return false;
    job->run.verification = &job->verification;
    if (!job->verification.agrees)
        add_failure(job, "--verify: the result differs from the input");
    return true;
}

static bool compare(Job *job)
{
    ModelPair models = {
        .a = job->original, .b = job->model, .workers = &job->settings.workers, .err = job->err};
    job->run.diff = &job->diff;
    return diff_models(&models, true, &job->ledger.arena, &job->diff);
}

static void start_section(Buffer *out)
{
    buffer_printf(out, "%s", out->size ? "\n" : "");
}

static bool print_results(Job *job)
{
    const Options *options = job->options;
    const Run *run = &job->run;
    Buffer out = {0};
    if (options->diff)
        print_diff(&out, run->diff, shows_colour(stdout));
    if (!options->quiet && !run->failures.count) {
        start_section(&out);
        print_summary(&out, run);
    }
    if (options->explain) {
        start_section(&out);
        size_t size = out.size;
        EACH (tally, job->ledger.tallies)
            print_explanation(&out, *tally);
        print_opaque_nodes(&out, &job->ledger);
        buffer_printf(&out, "%s", out.size == size ? "No candidate was left.\n" : "");
    }
    if (run->verification && (!options->quiet || run->failures.count)) {
        start_section(&out);
        print_verification(&out, run->verification);
    }
    return print_result(&out, job->err);
}

static bool write_report(Job *job, Error *err)
{
    Buffer text = {0};
    append_json(&text, record_run(&job->run));
    return write_side_file(job->options->report, &text, err);
}

/* The report comes after all else that can fail, since it says that the model was written. */
static bool write_reports(Job *job)
{
    const Options *options = job->options;
    if (options->html) {
        Buffer text = {0};
        print_page(&text, &job->diff, &job->ledger);
        if (!write_side_file(options->html, &text, job->err))
            return false;
    }
    bool prints_report = options->report && equals(options->report, "-");
    return (prints_report || print_results(job)) &&
           (!options->report || write_report(job, job->err));
}

/* If it fails, the report takes its word back. */
static bool commit(Job *job)
{
    if (writer_commit(&job->writer, job->err))
        return true;
    job->run.is_dry = true;
    PUSH(&job->ledger.arena, &job->run.failures, job->err->message);
    Error second;
    if (job->options->report && !equals(job->options->report, "-") && !write_report(job, &second))
        print_problem("error", second.message);
    return false;
}

static bool check_side_files(Job *job)
{
    const char *paths[] = {job->options->report, job->options->html};
    if (paths[0] && paths[1] && path_replaces(&job->ledger.arena, paths[0], paths[1]))
        return fail(job->err, "%s: is named for both --report and --html", paths[1]);
    for (size_t i = 0; i < COUNT(paths); i++) {
        if (!check_side_file(paths[i], job->model, job->err))
            return false;
        EACH (file, job->run.outputs)
            if (paths[i] && path_replaces(&job->ledger.arena, file->path, paths[i]))
                return fail(job->err, "%s: is named for the result and for a report", paths[i]);
    }
    return true;
}

/* The commit comes last, so that no status but 0 leaves a model behind. */
static Status run_job(Job *job)
{
    const Options *options = job->options;
    bool compares = options->diff || options->html;
    if ((compares || options->verify) && !(job->original = open_model(job->run.input, job->err)))
        return TROUBLE;
    if (!transform(job) || !plan_files(job) || !check_side_files(job))
        return TROUBLE;
    job->model->path = job->writer.path;
    check_gates(job);
    if (compares && !compare(job))
        return TROUBLE;
    if (!options->dry_run && !job->run.failures.count &&
        !(stage(job) && (!options->verify || verify(job))))
        return TROUBLE;
    job->run.is_dry = options->dry_run || job->run.failures.count;
    if (!write_reports(job) || (!job->run.is_dry && !commit(job)))
        return TROUBLE;
    return job->run.failures.count ? CHECK_FAILED : DONE;
}

Status run_rewrite(const Options *options, const Table *table, Error *err)
{
    Job job = {.options = options,
               .run = {.ledger = &job.ledger, .input = options->operands.at[0]},
               .err = err};
    if (!choose_target(options, table, &job.run.target, &job.run.target_reason, err) ||
        !(job.model = open_model(job.run.input, err)))
        return TROUBLE;
    Status status = run_job(&job);
    writer_free(&job.writer);
    arena_free(&job.ledger.arena);
    model_free(job.model);
    model_free(job.original);
    return status;
}
