/* Saying what stays in float, and why. */
#include "passes/quantize/quantizer.h"

#include "model/constant.h"

enum { LARGE_MATRIX = 1 << 12 }; /* elements */

void note_explained(Quantizer *quantizer, const Value *weight)
{
    *map_slot(&quantizer->explained, &weight->id, sizeof weight->id) = (void *)weight;
    const Node *concat = made_by(weight, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        note_explained(quantizer, unprepared(input(concat, i)));
}

void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason)
{
    note_explained(quantizer, weight);
    decline(quantizer->rw, "'%s' stays in float: %s", weight->name, reason);
}

static bool is_large_matrix(const Tensor *tensor)
{
    int long_axes = 0;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] > 1)
            long_axes++;
    return dtype_is_float(tensor->dtype) && long_axes >= 2 && tensor_count(tensor) >= LARGE_MATRIX;
}

/* Scales, offsets and RoPE's cos and sin caches are matrices, but no weights. */
static bool reads_parameters(const Node *reader)
{
    WeightView weight = view_weight(reader);
    bool looks_up_offsets = reader->op == OP_Gather && weight.stack_rank == 1 && weight.k == 1;
    return weight.scales || looks_up_offsets || reader->op == OP_GroupQueryAttention ||
           reader->op == OP_MsRotaryEmbedding || reader->op == OP_RotaryEmbedding;
}

static void name_if_matrix(Quantizer *quantizer, const Value *weight)
{
    Rewriter *rw = quantizer->rw;
    if (!weight || !weight->tensor || !is_large_matrix(weight->tensor) ||
        map_get(&quantizer->explained, &weight->id, sizeof weight->id))
        return;
    EACH_USE (use, weight) {
        if (!use->node || reads_parameters(use->node))
            continue;
        rw->root = use->node;
        const Assignment *assignment = assignment_for(rw, weight);
        if (assignment && !assignment->encoding.format)
            add_remark(rw, "'%s' stays in float: %s names it", weight->name, assignment->option);
        else if (use->node->op == OP_Gather)
            add_remark(rw,
                       "'%s' stays in float: it is an embedding table that no quantized MatMul "
                       "shares, and "
                       "--quantize-as does not name it",
                       weight->name);
        else
            add_remark(rw, "'%s' stays in float: %s reads it, and not as a MatMul's weight",
                       weight->name, use->node->type);
        return;
    }
}

void name_float_matrices(Quantizer *quantizer)
{
    EACH_GRAPH (graph, quantizer->rw->model) {
        EACH (weight, graph->initializers)
            name_if_matrix(quantizer, *weight);
        EACH_NODE (node, graph)
            name_if_matrix(quantizer, output(node, 0));
    }
}

void warn_of_idle_rules(const Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    if (!quantizer->stored.count || quantizer->has_other_format)
        return;
    EACH (rule, rw->settings->quantize_rules) {
        bool is_idle = rule->encoding.format != NULL;
        EACH (stored, quantizer->stored)
            is_idle &= !encodings_equal((*stored)->quantized->encoding, rule->encoding);
        if (is_idle)
            warn_user(rw, "%s '%s' has no effect: no weight got its format", rule->option,
                      rule->selector);
    }
}
