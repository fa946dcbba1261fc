/* --dtype and --quantize change weights, and so must see them as constants of the graph. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "ir/inline.h"

enum { FIRST_IR_WITH_CONSTANTS = 4 };

/* Before IR version 4 every weight had to be listed as an input, and could not be overridden. */
static void unlist_weights(Model *model)
{
    EACH_GRAPH (graph, model) {
        size_t kept = 0;
        EACH (value, graph->inputs) {
            if ((*value)->tensor) {
                (*value)->as_input = NULL;
                (*value)->type.dtype = NO_DTYPE;
            } else {
                graph->inputs.at[kept] = *value;
                kept++;
            }
        }
        graph->inputs.count = kept;
    }
    model->ir_version = FIRST_IR_WITH_CONSTANTS;
}

static bool is_call(const Node *node, void *context)
{
    (void)context;
    return function_called_by(node) != NULL;
}

bool expose_weights(Rewriter *rw)
{
    if (rw->model->ir_version < FIRST_IR_WITH_CONSTANTS)
        unlist_weights(rw->model);
    if (!inline_calls(rw->model, is_call, NULL, rw->err))
        return fail_in(rw->err, "%s", rw->model->path);
    infer_shapes(rw->model);
    return true;
}
