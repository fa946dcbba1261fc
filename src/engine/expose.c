#include "engine/expose.h"

#include "ir/inline.h"
#include "model/typing.h"
#include "survey/interface.h"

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
    Model *model = rw->model;
    bool lists_weights = model->ir_version < FIRST_IR_WITH_CONSTANTS;
    if (!lists_weights && !model->functions.count)
        return true;
    model->interface = (Interface){0};
    if (lists_weights)
        unlist_weights(model);
    if (!inline_calls(model, is_call, NULL, rw->err))
        return fail_in(rw->err, "%s", model->path);
    infer_shapes(model);
    find_interface(model);
    return true;
}
