/* rewrite inspect MODEL.onnx */
#include "job/commands.h"

#include "ir/print.h"
#include "job/open.h"
#include "passes/passes.h"
#include "report/inspection.h"
#include "target/support.h"

/* Leaves the model tidied. */
static bool inspect_model(Job *job, Model *model, Inspection *inspection)
{
    Arena *arena = &job->arena;
    *inspection = (Inspection){.model = model, .nodes = model_live_nodes(model)};
    EACH (provider, job->table.providers) {
        Judge judge = judge_for(*provider, arena);
        Support support = support_for(model, &judge);
        PUSH(arena, &inspection->providers,
             (Runnable){.provider = (*provider)->name,
                        .obstacle = support.obstacle,
                        .since = support.since});
    }
    if (!unfuse_kernels(model, &(size_t){0}, &job->err))
        return false;
    inspection->inventory = take_inventory(model, arena);
    if (!tidy_model(model, &job->err))
        return false;
    inspection->outline = outline_model(model, arena);
    inspection->mixtures = outline_mixtures(model, arena);
    return true;
}

/* Sets the job's JSON if it is needed, and the text for people. */
static bool describe(Job *job, Model *model, Buffer *text)
{
    const Options *options = &job->options;
    if (options->graph)
        print_model(text, model);
    if (options->graph && !options->needs_json)
        return true;
    Inspection inspection;
    if (!inspect_model(job, model, &inspection))
        return false;
    if (options->needs_json) {
        cJSON *document = record_inspection(&inspection);
        if (options->graph)
            cJSON_AddItemToObject(document, "graph", cJSON_CreateStringReference(text->bytes));
        job_set_json(job, document);
    }
    if (!options->graph)
        print_inspection(text, &inspection);
    return true;
}

rewrite_status run_inspect(Job *job)
{
    Model *model = open_model(job->options.operands.at[0], &job->err);
    Buffer text = {0};
    bool ok = model && describe(job, model, &text);
    model_free(model);
    ok = ok && (job->options.json ? job_output_json(job) : job_output(job, &text));
    buffer_free(&text);
    return status_of(ok);
}
