/* rewrite diff A.onnx B.onnx, and rewrite verify A.onnx B.onnx */
#include "job/commands.h"

#include "job/open.h"
#include "job/settings.h"
#include "job/side_file.h"
#include "job/verification.h"
#include "report/changes.h"
#include "report/findings.h"

/* Sets *is_same, the job's JSON if it is needed, and the text for people. */
typedef bool Comparison(Job *job, Model *a, Model *b, Buffer *text, bool *is_same);

static bool wants_text(const Options *options)
{
    return !options->json && !options->quiet;
}

static bool compare_graphs(Job *job, Model *a, Model *b, Buffer *text, bool *is_same)
{
    const Options *options = &job->options;
    Error *err = &job->err;
    Workers workers = workers_for(options);
    ModelPair models = {.a = a, .b = b, .workers = &workers, .err = err};
    Diff diff;
    if (!diff_models(&models, false, &job->arena, &diff))
        return false;
    if (!write_pages(job, &(Page){.paths = {a->path, b->path}, .diff = &diff}))
        return false;
    if (options->needs_json) {
        cJSON *document = new_document();
        add_diff(document, &diff);
        job_set_json(job, document);
    }
    if (wants_text(options))
        print_diff(text, &diff, job->client.shows_colour);
    *is_same = diff_is_empty(&diff);
    return true;
}

static bool compare_results(Job *job, Model *a, Model *b, Buffer *text, bool *is_same)
{
    Subject subjects[] = {{.name = a->path, .file = a->path}, {.name = b->path, .file = b->path}};
    Verification verification;
    Page page = {.paths = {a->path, b->path}, .verification = &verification};
    if (!verify_for_job(job, subjects, NULL, &verification) || !write_pages(job, &page))
        return false;
    if (job->options.needs_json) {
        cJSON *document = new_document();
        add_verification(document, &verification);
        job_set_json(job, document);
    }
    if (wants_text(&job->options))
        print_verification(text, &verification);
    *is_same = verification.agrees;
    if (verification.computes_alike && !verification.agrees)
        job->results.error = "the KL divergence is not within --max-kl";
    return true;
}

static rewrite_status compare_files(Job *job, Comparison *compare)
{
    Model *a = open_model(job->options.operands.at[0], &job->err);
    Model *b = a ? open_model(job->options.operands.at[1], &job->err) : NULL;
    Buffer text = {0};
    bool is_same = false;
    bool ok = b && check_side_files(&job->options, a, &job->err) &&
              check_side_files(&job->options, b, &job->err) &&
              compare(job, a, b, &text, &is_same) &&
              (job->options.json ? job_output_json(job) : job_output(job, &text));
    scratch_free(&job->scratch);
    model_free(a);
    model_free(b);
    if (!ok || is_same)
        return status_of(ok);
    /* The listener is not told: the text says it already. */
    if (!job->results.error)
        job->results.error = "the models differ";
    return REWRITE_CHECK_FAILED;
}

rewrite_status run_diff(Job *job)
{
    return compare_files(job, compare_graphs);
}

rewrite_status run_verify(Job *job)
{
    return compare_files(job, compare_results);
}
