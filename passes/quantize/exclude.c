/* --quantize-exclude: globs that name weights, or the MatMuls that read them. */
#include "passes/passes.h"

#include "model/constant.h"
#include "passes/quantize/quantizer.h"

#include "os/glob.h"

bool is_weight_excluded(const Rewriter *rw, const Value *operand)
{
    if (stays_float(rw->exclusions, operand))
        return true;
    if (operand->tensor)
        return false;
    const Node *node = operand->producer;
    int parts = node->op == OP_Concat ? node->input_count : 1;
    for (int i = 0; i < parts; i++)
        if (is_weight_excluded(rw, input(node, i)))
            return true;
    return false;
}

static bool exclude_if_matching(Rewriter *rw, const char *glob, const char *name,
                                const Value *weight)
{
    bool matches = glob_matches(glob, name);
    if (matches)
        exclude_from_quantization(rw->exclusions, weight);
    return matches;
}

/* A Constant goes by its output's name, and a MatMul's name stands for its weight. */
static bool exclude_at_node(Rewriter *rw, const char *glob, const Node *node)
{
    if (node->op == OP_Constant && output(node, 0))
        return exclude_if_matching(rw, glob, output(node, 0)->name, output(node, 0));
    Value *operand = op_is(node->op, IS_MATMUL) ? view_weight(node).data : NULL;
    const Value *source = operand ? constant_source(operand) : NULL;
    if (!source)
        return false;
    /* Passes that join weights look no further than a Concat, so it inherits from its parts. */
    if (is_weight_excluded(rw, operand))
        exclude_from_quantization(rw->exclusions, source);
    return exclude_if_matching(rw, glob, node->name, source);
}

/* Returns whether the glob matches anything. */
static bool exclude_matches(Rewriter *rw, const char *glob)
{
    bool matches = false;
    EACH_GRAPH (graph, rw->model) {
        EACH (weight, graph->initializers)
            if (exclude_if_matching(rw, glob, (*weight)->name, *weight))
                matches = true;
        EACH_NODE (node, graph)
            if (exclude_at_node(rw, glob, node))
                matches = true;
    }
    return matches;
}

/* This is done before any pass renames a weight. */
bool mark_excluded_weights(Rewriter *rw)
{
    EACH (glob, rw->settings->quantize_exclude)
        if (!exclude_matches(rw, *glob))
            return fail(rw->err, "%s: --quantize-exclude '%s' matches no weight and no MatMul",
                        rw->model->path, *glob);
    return true;
}
