#include "job/batch.h"

#include "job/run_reports.h"
#include "job/side_file.h"
#include "report/phrases.h"
#include "text/json.h"

static const char *find_option_for_one_model(const Options *options)
{
    const struct {
        const char *name;
        bool is_given;
    } singles[] = {{"--html", options->html},
                   {"--max-size", options->max_size},
                   {"--statistics", options->statistics},
                   {"--save-statistics", options->save_statistics},
                   {"--inputs", options->verification.inputs.count}};
    for (size_t i = 0; i < COUNT(singles); i++)
        if (singles[i].is_given)
            return singles[i].name;
    return NULL;
}

bool batch_begin(Batch *batch, Job *job, size_t count)
{
    *batch = (Batch){.job = job, .part.has_siblings = count > 1, .document = new_document()};
    cJSON_AddArrayToObject(batch->document, "models");
    const char *option = count > 1 ? find_option_for_one_model(&job->options) : NULL;
    return !option ||
           fail(&job->err, "%s is for one model, and the folder has %zu; choose with --model",
                option, count);
}

bool batch_run(Batch *batch, CommandFunction *function, const char *name, Strings operands,
               const char *output)
{
    Job *job = batch->job;
    Buffer *text = &batch->part.text;
    size_t size_before = text->size;
    if (batch->part.has_siblings)
        buffer_printf(text, "%s== %s\n", text->size ? "\n" : "", printable(&job->arena, name));
    size_t size_with_heading = text->size;

    Options given = job->options;
    job->options.operands = operands;
    job->options.output = output;
    job->options.json = false;
    job->options.needs_json = true;
    batch->part.name = name;
    job->part = &batch->part;
    rewrite_status status = function(job);
    job->part = NULL;
    job->options = given;
    if (status == REWRITE_ERROR)
        return false;

    if (text->size == size_with_heading && text->size)
        text->bytes[text->size = size_before] = 0;
    cJSON *document = json_made(cJSON_Parse(job->results.json.bytes));
    add_text(document, "model", name);
    cJSON_AddItemToArray(cJSON_GetObjectItem(batch->document, "models"), document);
    batch->has_failed_check |= status == REWRITE_CHECK_FAILED;
    return true;
}

bool batch_report(Batch *batch)
{
    Job *job = batch->job;
    const char *markdown = job->options.markdown;
    buffer_free(&job->results.json);
    if (job->options.needs_json)
        job_set_json(job, json_made(cJSON_Duplicate(batch->document, true)));
    return (!markdown || write_side_file(markdown, &batch->part.markdown, &job->err)) &&
           deliver_reports(job, &batch->part.text);
}

void batch_free(Batch *batch)
{
    buffer_free(&batch->part.text);
    buffer_free(&batch->part.markdown);
    cJSON_Delete(batch->document);
    batch->document = NULL;
}
