#include "attention/tokenwise.h"

#include "shapes/call.h"
#include "shapes/infer.h"

int token_axis(const Decoder *decoder, const Value *value)
{
    const Type *type = &value->type;
    int axis = -1;
    if (type->rank < 2 || !dim_equal(type->dims[0], decoder->sizes[ROLE_BATCH]) ||
        dim_is_number(decoder->sizes[ROLE_SEQUENCE]))
        return -1;
    for (int i = 1; i < type->rank; i++) {
        if (axis < 0 && dim_equal(type->dims[i], decoder->sizes[ROLE_SEQUENCE]))
            axis = i;
        else if (!dim_is_number(type->dims[i]))
            return -1;
    }
    return axis;
}

static bool has_fixed_shape(const Value *value)
{
    for (int i = 0; i < value->type.rank; i++)
        if (!dim_is_number(value->type.dims[i]))
            return false;
    return value->type.rank != UNKNOWN_RANK;
}

static unsigned one_axis(const Node *node, int64_t fallback)
{
    int axis = axis_of((Call){.node = node}, fallback);
    return axis < 0 ? ~0U : 1U << axis;
}

static unsigned axes_from(const Node *node, int64_t fallback)
{
    return ~(one_axis(node, fallback) - 1) | (one_axis(node, fallback) == ~0U);
}

/* The axes of operand 0 along which a node moves or mixes elements. */
static unsigned mixed_axes(const Node *node)
{
    int rank = input(node, 0)->type.rank;
    unsigned axes, last = 1U << (rank - 1);
    Slicing slicing;
    int64_t perm[MAX_RANK];
    if (op_is(node->op, REDUCES))
        return reduced_axes((Call){.node = node}, &axes) ? axes : ~0U;
    if (op_is(node->op, NORMALIZES))
        return axes_from(node, -1);
    switch (node->op) {
    case OP_Concat:
    case OP_Gather:
    case OP_Split: return one_axis(node, 0);
    case OP_TopK: return one_axis(node, -1);
    case OP_Softmax: return axes_from(node, model_opset(node->graph->model, "") < 13 ? 1 : -1);
    case OP_Slice: return slicing_of((Call){.node = node}, &slicing) ? slicing.axes : ~0U;
    case OP_Transpose: return perm_of((Call){.node = node}, perm) && perm[0] == 0 ? 0 : ~0U;
    case OP_MatMul:
    case OP_FusedMatMul:
        return input(node, 1)->type.rank == 2 && !attr_int(node, "transA", 0) ? last : ~0U;
    case OP_MatMulNBits:
    case OP_QuantizedMatMul:
    case OP_RouterMatMul:
    case OP_MoE:
    case OP_QMoE:
    case OP_MsRotaryEmbedding:
    case OP_RotaryEmbedding: return last;
    default:
        return op_is(node->op, MAPS | BROADCASTS | RESHAPES) || node->op == OP_Expand ? 0 : ~0U;
    }
}

/* Whether operand `index` may have a token axis besides operand 0. */
static bool may_follow_tokens(const Decoder *decoder, const Node *node, int index)
{
    const Value *value = input(node, index), *result = output(node, 0);
    if (node->op == OP_RotaryEmbedding || node->op == OP_MsRotaryEmbedding)
        return token_axis(decoder, value) == 1;
    bool is_skip =
        node->op == OP_SkipLayerNormalization || node->op == OP_SkipSimplifiedLayerNormalization;
    return (op_is(node->op, BROADCASTS) || node->op == OP_Concat || (is_skip && index == 1)) &&
           value->type.rank == result->type.rank &&
           token_axis(decoder, value) == token_axis(decoder, result);
}

static bool is_lookup(const Decoder *decoder, const Node *node)
{
    return (node->op == OP_Gather || node->op == OP_GatherBlockQuantized) &&
           constant_of(input(node, 0)) && attr_int(node, "axis", 0) == 0 &&
           attr_int(node, "gather_axis", 0) == 0 && token_axis(decoder, input(node, 1)) > 0;
}

bool is_tokenwise(const Decoder *decoder, const Node *node)
{
    if (!op_inputs(node->op) || token_axis(decoder, output(node, 0)) < 0)
        return false;
    for (int i = 1; i < node->output_count; i++)
        if (is_used(output(node, i)) && token_axis(decoder, output(node, i)) < 0)
            return false;
    if (is_lookup(decoder, node))
        return true;

    bool broadcasts = op_is(node->op, BROADCASTS);
    for (int i = broadcasts ? 0 : 1; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (value && !(token_axis(decoder, value) > 0 ? may_follow_tokens(decoder, node, i)
                                                      : has_fixed_shape(value)))
            return false;
    }
    /* A single position is the start of a run, which the operator counts on from. */
    if (node->op == OP_MsRotaryEmbedding && token_axis(decoder, input(node, 1)) < 0)
        return false;
    if (broadcasts)
        return true;
    const Value *x = input(node, 0), *result = output(node, 0);
    int axis = token_axis(decoder, x);
    if (axis < 0 || mixed_axes(node) & (1U | 1U << axis))
        return false;
    if (op_is(node->op, RESHAPES))
        return dim_equal(dims_product(x->type.dims, axis),
                         dims_product(result->type.dims, token_axis(decoder, result)));
    return node->op != OP_Expand || x->type.rank == result->type.rank;
}
