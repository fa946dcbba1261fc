#include "attention/tokenwise.h"

#include "model/constant.h"
#include "model/experts.h"
#include "model/lookup.h"
#include "model/rope_inputs.h"
#include "shapes/call.h"
#include "shapes/infer.h"

/* Sets of axes have a bit for each. */
#define ALL_AXES (~0U)
enum { NO_AXES = 0, BATCH_AXIS = 0 };
enum { FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13 };

int token_axis(const Decoder *decoder, const Value *value)
{
    const Type *type = &value->type;
    int axis = -1;
    if (type->rank < 1 || dim_is_number(decoder->sizes[ROLE_SEQUENCE]))
        return -1;
    if (dim_equal(type->dims[0],
                  dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE])))
        axis = 0;
    else if (!dim_equal(type->dims[0], decoder->sizes[ROLE_BATCH]))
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
    int64_t dims[MAX_RANK];
    return read_fixed_shape(&value->type, dims);
}

bool is_same_for_all_tokens(const Value *value)
{
    return made_by(value, OP_ConstantOfShape) ||
           (made_by(value, OP_Expand) && has_fixed_shape(input(value->producer, 0)));
}

/* These two go by the attribute `axis`. */
static unsigned one_axis(const Node *node, int64_t fallback)
{
    int axis = axis_of((Call){.node = node}, fallback);
    return axis < 0 ? ALL_AXES : 1U << axis;
}

static unsigned axes_from(const Node *node, int64_t fallback)
{
    int axis = axis_of((Call){.node = node}, fallback);
    return axis < 0 ? ALL_AXES : ALL_AXES << axis;
}

/* Whether a MatMul of any kind multiplies each row of operand 0 by the same matrix. */
static bool multiplies_rows(const Node *node)
{
    WeightView weight = view_weight(node);
    /* A MatMulInteger may have a zero point for each row. */
    return is_single_matrix(&weight) && !attr_int(node, "transA", 0) &&
           node->op != OP_MatMulInteger;
}

/* The axes of operand 0 along which a node moves or mixes elements. */
static unsigned mixed_axes(const Node *node)
{
    Call call = {.node = node};
    unsigned axes, last_axis = 1U << (input(node, 0)->type.rank - 1);
    Slicing slicing;
    int64_t perm[MAX_RANK];
    if (op_is(node->op, REDUCES))
        return reduced_axes(call, &axes) ? axes : ALL_AXES;
    if (op_is(node->op, NORMALIZES))
        return axes_from(node, -1);
    if (op_is(node->op, IS_MATMUL))
        return multiplies_rows(node) ? last_axis : ALL_AXES;
    switch (node->op) {
    case OP_Concat:
    case OP_Gather:
    case OP_GatherElements:
    case OP_ScatterElements:
    case OP_Split: return one_axis(node, 0);
    case OP_TopK: return one_axis(node, -1);
    case OP_Softmax: {
        bool is_old = model_opset(node->graph->model, "") < FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS;
        return axes_from(node, is_old ? 1 : -1);
    }
    case OP_Slice: return slicing_of(call, &slicing) ? slicing.axes : ALL_AXES;
    case OP_Transpose: return perm_of(call, perm) && perm[0] == BATCH_AXIS ? NO_AXES : ALL_AXES;
    case OP_GatedRMSNorm:
    case OP_MoE:
    case OP_QMoE:
    case OP_MsRotaryEmbedding:
    case OP_RotaryEmbedding: return last_axis;
    case OP_Expand: return NO_AXES;
    default: return op_is(node->op, MAPS | BROADCASTS | RESHAPES) ? NO_AXES : ALL_AXES;
    }
}

/* Whether operand `index` has something for each token, and is never broadcast. */
static bool must_follow_tokens(const Node *node, int index)
{
    return (node->op == OP_GatedRMSNorm && index == 2) || node->op == OP_GatherElements ||
           node->op == OP_ScatterElements ||
           (is_moe(node->op) && (index == MOE_LOGITS || index == MOE_ROUTER_WEIGHTS));
}

/* Whether operand `index` may have a token axis besides operand 0. */
static bool may_follow_tokens(const Decoder *decoder, const Node *node, int index)
{
    const Value *value = input(node, index), *result = output(node, 0);
    if (node->op == OP_RotaryEmbedding || node->op == OP_MsRotaryEmbedding)
        return token_axis(decoder, value) == 1;
    bool is_skip =
        node->op == OP_SkipLayerNormalization || node->op == OP_SkipSimplifiedLayerNormalization;
    return (op_is(node->op, BROADCASTS) || node->op == OP_Concat || (is_skip && index == 1) ||
            must_follow_tokens(node, index)) &&
           value->type.rank == result->type.rank &&
           token_axis(decoder, value) == token_axis(decoder, result);
}

static bool embeds_tokens(const Decoder *decoder, const Node *node)
{
    Lookup lookup;
    if (node->op == OP_Gather && axis_of((Call){.node = node}, 0) == 0 &&
        constant_of(input(node, 0)))
        return token_axis(decoder, input(node, 1)) >= 0;
    return embedding_lookup_at(node, &lookup) && constant_of(lookup.table.data) &&
           token_axis(decoder, lookup.indices) >= 0;
}

/* Whether an operand is the same for all tokens, or else lines up with the result's tokens. */
static bool suits_tokens(const Decoder *decoder, const Node *node, int index)
{
    const Value *value = input(node, index);
    if (!value)
        return true;
    return token_axis(decoder, value) >= 0
               ? may_follow_tokens(decoder, node, index)
               : has_fixed_shape(value) && !must_follow_tokens(node, index);
}

/* How many runs of new tokens a value has. */
static Dim runs_in(const Decoder *decoder, const Value *value)
{
    int axis = token_axis(decoder, value);
    return axis ? dims_product(value->type.dims, axis) : decoder->sizes[ROLE_BATCH];
}

bool is_tokenwise(const Decoder *decoder, const Node *node)
{
    if (node->op == OP_UNKNOWN || token_axis(decoder, output(node, 0)) < 0)
        return false;
    for (int i = 1; i < node->output_count; i++)
        if (is_used(output(node, i)) && token_axis(decoder, output(node, i)) < 0)
            return false;
    if (embeds_tokens(decoder, node))
        return true;

    bool broadcasts = op_is(node->op, BROADCASTS);
    for (int i = broadcasts ? 0 : 1; i < node->input_count; i++)
        if (!suits_tokens(decoder, node, i))
            return false;
    /* A single position is the start of a run, which the operator counts on from. */
    if (node->op == OP_MsRotaryEmbedding && token_axis(decoder, rope_inputs(node).positions) < 0)
        return false;
    if (broadcasts)
        return true;
    const Value *x = input(node, 0), *result = output(node, 0);
    int axis = token_axis(decoder, x);
    if (axis < 0 || (mixed_axes(node) & (1U << BATCH_AXIS | 1U << axis)) != 0)
        return false;
    if (op_is(node->op, RESHAPES))
        return dim_equal(runs_in(decoder, x), runs_in(decoder, result));
    return node->op != OP_Expand || x->type.rank == result->type.rank;
}
