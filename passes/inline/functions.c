/* Local functions hide their nodes from every pass. ONNX Runtime inlines them as it loads a model,
 * so nothing is lost by doing it here. A model without attention keeps its own. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/expose.h"

bool inline_functions(Rewriter *rw)
{
    Model *model = rw->model;
    size_t calls = 0;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            calls += function_called_by(node) && function_called_by(node)->body ? 1 : 0;
    if (!calls ||
        !(model_attends_in_functions(model) || find_decoder(model, rw->arena).attentions.count))
        return true;
    count_taken(rw, calls);
    return expose_weights(rw);
}
