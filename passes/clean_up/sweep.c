/* Clean-up is one sweep. Each node is typed again when its inputs are final, so what one rule
 * uncovers, the next node sees at once. */
#include "passes/clean_up/rules.h"

#include "base/text.h"
#include "passes/passes.h"
#include "shapes/infer.h"

static bool merge_constant(Rewriter *rw, Value *value)
{
    if (!constant_of(value) || !value->uses || is_graph_output(value))
        return false;
    Value *known = shared_constant(rw, value);
    if (known != value)
        replace_value(value, known);
    return known != value;
}

static bool hoist(Rewriter *rw)
{
    Value *value = output(rw->root, 0);
    if (rw->root->op != OP_Constant || !value->tensor || is_graph_output(value))
        return false;
    hoist_constant(rw->root);
    merge_constant(rw, value);
    return true;
}

/* Unknown operators may be random or have state, and quantizers are repeated on purpose. */
static bool merge_repeat(Rewriter *rw)
{
    Node *node = rw->root;
    if (!op_inputs(node->op) || has_subgraphs(node) || node->op == OP_Dropout ||
        node->op == OP_QuantizeLinear || node->op == OP_DynamicQuantizeLinear ||
        node->op == OP_DequantizeLinear || node->op == OP_Identity)
        return false;
    Node *known = shared_node(rw, node);
    for (int i = 0; known != node && i < node->output_count; i++)
        if (output(node, i))
            replace_value(output(node, i), output(known, i));
    erase_if_dead(node);
    return known != node;
}

static bool simplify(Rewriter *rw)
{
    static Rule *const adjusting[] = {drop_empty_parts, shorten_chain};
    static Rule *const replacing[] = {
        hoist,          drop_no_op,   fold_constant, cancel_transposes,
        name_cast_type, merge_repeat, rebuild_sizes};
    infer_node(rw->root, false);
    bool changed = false;
    for (size_t i = 0; i < COUNT(adjusting); i++)
        while (adjusting[i](rw))
            changed = true;
    for (size_t i = 0; i < COUNT(replacing); i++)
        if (replacing[i](rw))
            return true;
    return changed;
}

bool clean_up(Rewriter *rw)
{
    /* Nodes that a rule makes are not visited, so sweep until nothing changes. */
    enum { MOST_SWEEPS = 8 };
    for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        size_t taken = rw->tally->taken;
        rw->shared = (Map){.arena = rw->arena};
        rw->tally->taken += erase_dead(rw->model);
        EACH_GRAPH (graph, rw->model) {
            if (!sort_graph(graph, rw->err))
                return false;
            EACH (value, graph->initializers)
                rw->tally->taken += merge_constant(rw, *value);
        }
        apply_rule(rw, simplify);
        if (rw->tally->taken == taken)
            break;
    }
    return true;
}
