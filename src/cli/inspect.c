/* rewrite inspect MODEL.onnx */
#include "cli/commands.h"

#include "cli/console.h"
#include "io/print.h"
#include "report/inspection.h"
#include "target/needs.h"

static Inspection inspect(Model *model, const Table *table, Arena *arena)
{
    Inspection inspection = {model, model_live_nodes(model), take_inventory(model, arena),
                             outline_model(model, arena)};
    EACH (provider, table->providers) {
        Support support = support_for(model, *provider);
        PUSH(arena, &inspection.providers,
             (Runnable){(*provider)->name, why_unsupported(arena, *provider, support),
                        support.since});
    }
    return inspection;
}

Status run_inspect(const Options *options, const Table *table, Error *err)
{
    Model *model = open_model(options->operands.at[0], err);
    if (!model)
        return TROUBLE;
    Buffer out = {0}, graph = {0};
    if (options->graph)
        print_model(options->json ? &graph : &out, model);
    if (options->json || !options->graph) {
        Inspection inspection = inspect(model, table, table->arena);
        cJSON *document = options->json ? record_inspection(&inspection) : NULL;
        if (graph.size)
            cJSON_AddStringToObject(document, "graph", graph.bytes);
        if (document)
            append_json(&out, document);
        else
            print_inspection(&out, &inspection);
    }
    buffer_free(&graph);
    model_free(model);
    return print_result(&out, err) ? DONE : TROUBLE;
}
