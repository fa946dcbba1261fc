/* rewrite [OPTIONS] FOLDER */
#include "job/batch.h"

#include "base/glob.h"
#include "files/export.h"
#include "files/folder.h"
#include "genai/config.h"
#include "job/choice.h"
#include "job/config.h"
#include "job/run_reports.h"
#include "job/side_file.h"
#include "os/path.h"
#include "report/folder.h"
#include "runtime/library.h"
#include "survey/outline.h"

typedef struct FolderJob {
    Job *job;
    Arena *arena;
    Batch batch;
    const char *source; /* the input, or the export in it */
    Strings models;
    Companions companions;
    GenaiModels results;
    GenaiConfig genai;
    FolderRun run;
} FolderJob;

static const char *default_output(Arena *arena, const char *input)
{
    const char *last = path_last_name(arena, input);
    if (!*last || equals(last, ".") || equals(last, ".."))
        return arena_printf(arena, "%s.rewritten", path_real(arena, input));
    return path_join(arena, path_folder(arena, input), arena_printf(arena, "%s.rewritten", last));
}

static bool lies_in(const char *path, const char *folder)
{
    return equals(path, folder) || path_under(path, folder);
}

/* What a report must not replace, though this run may not read it. */
static bool is_vital(const char *name)
{
    return has_model_name(name) || glob_matches("*config.json", name) ||
           glob_matches("tokenizer*", name);
}

static bool check_report_paths(FolderJob *work)
{
    Job *job = work->job;
    SideFiles files = side_files_of(&job->options);
    for (const SideFile *file = files.at; file < files.at + files.count; file++) {
        if (!file->path)
            continue;
        const char *folder = path_real(work->arena, path_folder(work->arena, file->path));
        if (!folder || path_replaces(work->arena, file->path, job->staging.real) ||
            lies_in(path_join(work->arena, folder, path_name(file->path)), job->staging.real))
            return fail(&job->err, "%s: %s needs a folder that exists, outside the output folder",
                        file->path, file->option);
        if (os_entry_exists(file->path) && is_vital(path_name(file->path)))
            return fail(&job->err, "%s: is a file of an export; choose another name for %s",
                        file->path, file->option);
    }
    return true;
}

/* The output loses what an earlier run wrote and this one does not. */
static bool check_input_stays_whole(FolderJob *work)
{
    Job *job = work->job;
    const char *input = path_real(work->arena, work->source), *output = job->staging.real;
    bool is_part = input && (path_under(input, output) ||
                             (equals(input, output) && job->options.models.count));
    return !is_part ||
           fail(&job->err, "%s: would be replaced by a part of itself; choose another folder",
                work->run.output);
}

static void note_file(FolderJob *work, const char *name, uint64_t size)
{
    PUSH(work->arena, &work->run.files,
         (FileSize){.path = path_join(work->arena, work->run.output, name), .size = size});
}

static bool copy_file(FolderJob *work, const char *name, const char *original)
{
    Job *job = work->job;
    FileStatus status;
    if (!staging_copy(&job->staging, name, original, &job->err))
        return false;
    note_file(work, name, os_status(original, &status) ? status.size : 0);
    return true;
}

/* All names are taken first, so that a clash shows before the long work. */
static bool begin_folder(FolderJob *work, Strings *paths)
{
    Job *job = work->job;
    if (!staging_begin(&job->staging, work->run.output, job->options.dry_run, &job->err) ||
        !check_report_paths(work) || !check_input_stays_whole(work))
        return false;
    EACH (companion, work->companions)
        if (equals(path_name(companion->name), GENAI_CONFIG) &&
            !equals(companion->name, GENAI_CONFIG))
            return fail(&job->err, "%s: is an export of its own; name that folder",
                        path_folder(work->arena, companion->path));
    EACH (companion, work->companions)
        if (!equals(companion->name, GENAI_CONFIG) &&
            !copy_file(work, companion->name, companion->path))
            return false;
    EACH (model, work->models) {
        const char *path = staging_add(&job->staging, *model, &job->err);
        if (!path ||
            !staging_add(&job->staging, arena_printf(work->arena, "%s.data", *model), &job->err))
            return false;
        PUSH(work->arena, paths, path);
    }
    return staging_check(&job->staging, &job->err);
}

/* The nearest folder at or above the model's that has a configuration. */
static const char *configuration_of(FolderJob *work, const char *model)
{
    const char *const folders[] = {path_folder(work->arena, model), "."};
    const char *const names[] = {"config.json", GENAI_CONFIG};
    for (size_t i = 0; i < COUNT(folders) * COUNT(names); i++) {
        const char *name =
            path_join(work->arena, folders[i / COUNT(names)], names[i % COUNT(names)]);
        if (companion_named(work->companions, name))
            return path_folder(work->arena, companion_named(work->companions, name));
    }
    return work->source;
}

static bool rewrite_model_of(FolderJob *work, const char *model, const char *staged)
{
    Job *job = work->job;
    Part *part = &work->batch.part;
    GenaiModel result = {.file = model,
                         .is_context_given = job->options.max_seq_len != 0,
                         .context =
                             job->options.max_seq_len ? job->options.max_seq_len : UNKNOWN_SIZE};
    const char *path = path_join(work->arena, work->source, model);
    part->destination = path_join(work->arena, work->run.output, model);
    part->configuration = configuration_of(work, model);
    part->result = &result;
    bool ok =
        batch_run(&work->batch, run_rewrite, model, (Strings){.at = &path, .count = 1}, staged);
    part->result = NULL;
    ok = ok && (job->options.max_seq_len || result.driving.obstacle ||
                read_context_length(part->configuration, &result.context, &job->err));
    PUSH(work->arena, &work->results, result);
    return ok;
}

/* Each model has passed for itself, but the pass must have applied to one of them. */
static void check_required_passes(FolderJob *work)
{
    Job *job = work->job;
    EACH (name, job->options.selection.require) {
        if (work->batch.has_failed_check || count_applied(work->batch.document, *name))
            continue;
        job_tell(job, REWRITE_MESSAGE_FAILED_CHECK,
                 arena_printf(work->arena,
                              "--require %s: no model has anything that the pass applies to",
                              *name));
        work->batch.has_failed_check = true;
    }
}

static bool add_ops_library(FolderJob *work)
{
    Job *job = work->job;
    EACH (result, work->results)
        work->run.has_ops_library |= result->ops_library != NULL;
    if (!work->run.has_ops_library)
        return true;
    SharedLibrary *library = open_ops_library(job->options.verification.ops_library, &job->err);
    const char *path = library ? os_library_path(work->arena, library, "RegisterCustomOps") : NULL;
    if (library && !path)
        return fail(&job->err, "--ops-lib: is no library of operators");
    return path && copy_file(work, OPS_LIBRARY, path);
}

static bool add_genai_config(FolderJob *work)
{
    Job *job = work->job;
    GenaiConfig *config = &work->genai;
    if (!make_genai_config(work->results, work->companions, work->arena, config, &job->err))
        return false;
    work->run.genai_obstacle = config->obstacle;
    work->run.genai_features = config->features;
    work->run.has_tokenizer = companion_named(work->companions, "tokenizer.json") &&
                              companion_named(work->companions, "tokenizer_config.json");
    if (config->obstacle)
        return true;
    note_file(work, GENAI_CONFIG, config->text.size);
    return staging_write(&job->staging, GENAI_CONFIG, &config->text, &job->err);
}

static bool fill_folder(FolderJob *work)
{
    Job *job = work->job;
    const char *input = work->run.input;
    if (job->options.link_weights)
        return fail(&job->err, "--link-weights is for one file; a folder holds all of its weights");
    if (!choose_models(job, input, &work->models) || !check_no_variants(job, input, work->models) ||
        !batch_begin(&work->batch, job, work->models.count))
        return false;
    work->source = find_export(work->arena, input, &work->models);
    work->companions = find_companions(work->arena, work->source, work->models);
    Strings paths = {0};
    if (!begin_folder(work, &paths))
        return false;
    for (size_t i = 0; i < paths.count; i++)
        if (!rewrite_model_of(work, work->models.at[i], paths.at[i]))
            return false;
    check_required_passes(work);
    return add_ops_library(work) && add_genai_config(work) &&
           staging_check(&job->staging, &job->err);
}

/* The commit comes last, so that no status but 0 leaves a folder behind. */
static bool report_and_commit(FolderJob *work)
{
    Job *job = work->job;
    Batch *batch = &work->batch;
    FolderRun *run = &work->run;
    run->is_dry = job->options.dry_run || batch->has_failed_check;
    run->failures = job->results.failed_checks;
    cJSON *bare = json_made(cJSON_Duplicate(batch->document, true));
    record_folder(batch->document, run);
    if (!job->options.quiet && !batch->has_failed_check)
        print_folder(&batch->part.text, run);
    bool is_reported = batch_report(batch);
    if (!is_reported || run->is_dry || staging_commit(&job->staging, &job->err)) {
        cJSON_Delete(bare);
        if (job->staging.leftovers)
            job_tell(job, REWRITE_MESSAGE_WARNING,
                     arena_printf(
                         work->arena,
                         "some files of the old %s could not be moved or removed, and are in %s",
                         run->output, job->staging.leftovers));
        return is_reported;
    }
    run->is_dry = true;
    run->failures = (Strings){.at = (const char *[]){job->err.message}, .count = 1};
    record_folder(bare, run);
    retract_report(job, bare);
    return false;
}

rewrite_status rewrite_folder(Job *job)
{
    const Options *options = &job->options;
    const char *input = options->operands.at[0];
    FolderJob work = {
        .job = job,
        .arena = &job->arena,
        .run = {.input = input,
                .output = options->output ? options->output : default_output(&job->arena, input)}};
    bool ok = fill_folder(&work) && report_and_commit(&work);
    staging_free(&job->staging);
    buffer_free(&work.genai.text);
    batch_free(&work.batch);
    return batch_status(&work.batch, ok);
}
