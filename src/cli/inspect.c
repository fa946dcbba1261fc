/* rewrite inspect MODEL.onnx */
#include "cli/commands.h"

#include "cli/console.h"
#include "ir/print.h"
#include "report/inspection.h"
#include "target/support.h"

static bool describe(const Options *options, Model *model, const Table *table, const char *graph,
                     Buffer *out, Error *err)
{
    Arena *arena = table->arena;
    Inspection inspection = {.model = model,
                             .nodes = model_live_nodes(model),
                             .inventory = take_inventory(model, arena)};
    EACH (provider, table->providers) {
        Judge judge = judge_for(*provider, arena);
        Support support = support_for(model, &judge);
        PUSH(arena, &inspection.providers,
             (Runnable){.provider = (*provider)->name,
                        .obstacle = support.obstacle,
                        .since = support.since});
    }
    if (!tidy_model(model, err))
        return false;
    inspection.outline = outline_model(model, arena);
    if (!options->json) {
        print_inspection(out, &inspection);
        return true;
    }
    cJSON *document = record_inspection(&inspection);
    if (graph)
        cJSON_AddStringToObject(document, "graph", graph);
    append_json(out, document);
    return true;
}

Status run_inspect(const Options *options, const Table *table, Error *err)
{
    Model *model = open_model(options->operands.at[0], err);
    if (!model)
        return TROUBLE;
    Buffer out = {0}, graph = {0};
    if (options->graph)
        print_model(options->json ? &graph : &out, model);
    bool ok = (options->graph && !options->json) ||
              describe(options, model, table, graph.bytes, &out, err);
    buffer_free(&graph);
    model_free(model);
    return ok && print_result(&out, err) ? DONE : TROUBLE;
}
