#include "target/needs.h"

static void need_if(Needs *needs, bool condition, Capability capability)
{
    if (condition)
        needs->capabilities[needs->count++] = capability;
}

Needs node_needs(const Node *node)
{
    Needs needs = {input(node, 0) ? input(node, 0)->type.dtype : NO_DTYPE};
    switch (node->op) {
    case OP_GroupQueryAttention:
        need_if(&needs, true, CAN_GQA);
        need_if(&needs, !input(node, GQA_KEY), CAN_GQA_PACKED);
        need_if(&needs, attr_int(node, "do_rotary", 0), CAN_GQA_ROTARY);
        need_if(&needs, attr_int(node, "local_window_size", -1) > 0, CAN_GQA_WINDOW);
        need_if(&needs, attr_float(node, "softcap", 0) != 0, CAN_GQA_SOFTCAP);
        need_if(&needs, input(node, GQA_SINK), CAN_GQA_SINK);
        need_if(&needs, input(node, GQA_QUERY_NORM), CAN_GQA_NORMS);
        break;
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: need_if(&needs, true, CAN_SKIP_NORM); break;
    case OP_SimplifiedLayerNormalization: need_if(&needs, true, CAN_EARLY_NORMS); break;
    case OP_LayerNormalization:
        need_if(&needs, model_opset(node->graph->model, "") < 17, CAN_EARLY_NORMS);
        break;
    default: break;
    }
    return needs;
}

Version minimum_version(const Model *model, const Provider *provider)
{
    Version minimum = model_opset(model, "") > 25 ? VERSION(1, 26) : OLDEST_RUNTIME;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Needs needs = node_needs(node);
            for (int i = 0; i < needs.count; i++) {
                Version since = provider_since(provider, needs.capabilities[i], needs.dtype);
                minimum = since == NEVER ? minimum : MAX(minimum, since);
            }
        }
    }
    return minimum;
}
