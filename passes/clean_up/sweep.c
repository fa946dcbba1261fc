/* The clean-up pass sweeps the nodes in order, and tries all its rules on each. A node's type is
 * inferred again when the sweep reaches it, so it sees at once what was done to its producers. */
#include "passes/clean_up/rules.h"

#include "base/text.h"
#include "passes/passes.h"
#include "shapes/infer.h"

/* Makes the readers of a small constant read an earlier one of the same content. */
static bool merge_constant(Rewriter *rw, Value *value)
{
    if (!constant_of(value) || !value->uses || is_graph_output(value))
        return false;
    Value *earlier = shared_constant(rw, value);
    if (earlier == value)
        return false;
    replace_value(value, earlier);
    return true;
}

/* A Constant node becomes an initializer. */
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
static bool may_merge(const Node *node)
{
    switch (node->op) {
    case OP_DequantizeLinear:
    case OP_Dropout:
    case OP_DynamicQuantizeLinear:
    case OP_Identity:
    case OP_QuantizeLinear: return false;
    default: return is_computation(node) && !has_subgraphs(node);
    }
}

/* Common subexpression elimination. */
static bool merge_duplicate(Rewriter *rw)
{
    Node *node = rw->root;
    if (!may_merge(node))
        return false;
    Node *earlier = shared_node(rw, node);
    bool is_duplicate = earlier != node;
    if (is_duplicate)
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i))
                replace_value(output(node, i), output(earlier, i));
    erase_if_dead(node);
    return is_duplicate;
}

static bool simplify(Rewriter *rw)
{
    static Rule *const adjusting[] = {drop_empty_concat_inputs, shorten_chain};
    static Rule *const replacing[] = {
        hoist,           drop_no_op,        fold_stack_slices,
        fold_constant,   cancel_transposes, cast_like_to_cast,
        merge_duplicate, rebuild_sizes,
    };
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

/* Returns how many initializers it merged. */
static size_t merge_initializers(Rewriter *rw, const Graph *graph)
{
    size_t merged = 0;
    EACH (value, graph->initializers)
        if (merge_constant(rw, *value))
            merged++;
    return merged;
}

bool clean_up(Rewriter *rw)
{
    /* Nodes that a rule makes are not visited, so sweep until nothing changes. */
    enum { MOST_SWEEPS = 8 };
    for (int sweep = 0; sweep < MOST_SWEEPS; sweep++) {
        /* The builder may remember nodes that the last sweep has changed or erased. */
        forget_shared(rw);
        size_t removed = erase_dead(rw->model);
        EACH_GRAPH (graph, rw->model) {
            if (!sort_graph(graph, rw->err))
                return false;
            removed += merge_initializers(rw, graph);
        }
        count_taken(rw, removed);
        size_t simplified = apply_rule(rw, simplify);
        if (removed == 0 && simplified == 0)
            break;
    }
    return true;
}
