/* The functions of include/rewrite.h. */
#include "job/commands.h"
#include "os/thread.h"
#include "target/file.h"

#include <stdlib.h>

/* One call of the API. */
typedef struct Call {
    Job *job;
    /* If there are operands, the caller named the command, and the words are only options. */
    Command command;
    Strings operands;
    const char *const *words;
    rewrite_status status;
} Call;

static bool read_call(const Call *call)
{
    Job *job = call->job;
    Strings words = {0};
    for (const char *const *word = call->words; word && *word; word++)
        PUSH(&job->arena, &words, *word);
    if (!call->operands.count)
        return parse_command_line(words, &job->arena, &job->options, &job->err);
    EACH (path, call->operands)
        if (!*path)
            return fail(&job->err, "the path of a model is NULL");
    return parse_options(call->command, call->operands, words, &job->arena, &job->options,
                         &job->err);
}

static rewrite_status run_command(Job *job)
{
    static CommandFunction *const functions[COMMAND_COUNT] = {
        [COMMAND_REWRITE] = run_rewrite,
        [COMMAND_INSPECT] = run_inspect,
        [COMMAND_DIFF] = run_diff,
        [COMMAND_VERIFY] = run_verify,
        [COMMAND_LIST] = run_list,
        [COMMAND_HELP] = run_help,
        [COMMAND_VERSION] = run_version,
        [COMMAND_MANUAL] = run_manual,
        [COMMAND_COMPLETION] = run_completion,
    };
    Command command = job->options.command;
    if (takes_operands(command)) {
        job->table = builtin_table(&job->arena);
        EACH (path, job->options.ep_files)
            if (!read_table_file(&job->table, *path, &job->err))
                return REWRITE_ERROR;
    }
    job->options.selection.checks_model = job->client.checks_invariants;
    if (!job->options.names_folder)
        return functions[command](job);
    return command == COMMAND_REWRITE ? rewrite_folder(job)
                                      : examine_folders(job, functions[command]);
}

static void run_call(void *context)
{
    Call *call = context;
    Job *job = call->job;
    /* The arguments may point into the last results. */
    Results last = job->results;
    Results *results = &job->results;
    *results = (Results){0};

    call->status = read_call(call) ? run_command(job) : REWRITE_ERROR;
    if (call->status == REWRITE_ERROR) {
        buffer_free(&results->json);
        job_tell(job, REWRITE_MESSAGE_ERROR, job->err.message);
    } else if (results->failed_checks.count) {
        results->error = join(&results->arena, results->failed_checks, "\n");
    }
    arena_free(&job->arena);
    results_free(&last);
}

static rewrite_status run(Call call)
{
    if (!call.job)
        return REWRITE_ERROR;
    os_run_in_default_environment(run_call, &call);
    return call.status;
}

static rewrite_status run_on_models(Job *job, Command command, const char **paths, size_t count,
                                    const char *const *options)
{
    return run((Call){.job = job,
                      .command = command,
                      .operands = {.at = paths, .count = count},
                      .words = options});
}

const char *rewrite_version(void)
{
    return PROJECT_VERSION;
}

rewrite_job *rewrite_job_new(void)
{
    return memset(reallocate(NULL, 1, sizeof(Job)), 0, sizeof(Job));
}

void rewrite_job_free(rewrite_job *job)
{
    if (job)
        results_free(&job->results);
    free(job);
}

rewrite_status rewrite_model(rewrite_job *job, const char *model, const char *const *options)
{
    return run_on_models(job, COMMAND_REWRITE, &model, 1, options);
}

rewrite_status rewrite_inspect(rewrite_job *job, const char *model, const char *const *options)
{
    return run_on_models(job, COMMAND_INSPECT, &model, 1, options);
}

rewrite_status rewrite_diff(rewrite_job *job, const char *a, const char *b,
                            const char *const *options)
{
    return run_on_models(job, COMMAND_DIFF, (const char *[]){a, b}, 2, options);
}

rewrite_status rewrite_verify(rewrite_job *job, const char *a, const char *b,
                              const char *const *options)
{
    return run_on_models(job, COMMAND_VERIFY, (const char *[]){a, b}, 2, options);
}

rewrite_status rewrite_run(rewrite_job *job, const char *const *arguments)
{
    return run((Call){.job = job, .words = arguments});
}

const char *rewrite_json(const rewrite_job *job)
{
    return job ? job->results.json.bytes : NULL;
}

const char *rewrite_text(const rewrite_job *job)
{
    return job && job->results.text.bytes ? job->results.text.bytes : "";
}

const char *rewrite_error(const rewrite_job *job)
{
    return job ? job->results.error : "the job is NULL";
}

const char *rewrite_warning(const rewrite_job *job, size_t index)
{
    return job && index < job->results.warnings.count ? job->results.warnings.at[index] : NULL;
}

void rewrite_set_listener(rewrite_job *job, rewrite_listener listener, void *context)
{
    if (!job)
        return;
    job->client.listener = listener;
    job->client.listener_context = context;
}

void rewrite_set_progress(rewrite_job *job, rewrite_progress progress, void *context)
{
    if (!job)
        return;
    job->client.progress = progress;
    job->client.progress_context = context;
}

void rewrite_set_color(rewrite_job *job, int enabled)
{
    if (job)
        job->client.shows_colour = enabled;
}

void rewrite_abandon(rewrite_job *job)
{
    if (!job)
        return;
    writer_abandon(&job->writer);
    scratch_abandon(&job->scratch);
    staging_abandon(&job->staging);
}
