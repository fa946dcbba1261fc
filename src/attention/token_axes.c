/* Each operator acts along some axes: a Softmax along its `axis`, a MatMul along the one that it
 * sums over, a Slice along those that it shortens. The node acts across tokens if one of those may
 * hold tokens. So a ReduceMean of [batch, new, 4096] does over axis 1, and does not over axis 2.
 * Wherever a shape or a parameter is not known, the answer is that it may. */
#include "attention/token_axes.h"

#include "base/text.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <string.h>

typedef struct Operand {
    const Type *type;
    bool ends_in_features; /* see acts_across_tokens() */
    const Dim *sizes;      /* the decoder's, by Role */
} Operand;

static bool is_one_of(const Node *node, const char *const *names, size_t count)
{
    return is_onnx_domain(node->domain) &&
           is_among((Strings){.at = (const char **)names, .count = count}, node->type);
}

/* Standard operators count even if no pass knows them. */
static bool is_elementwise(const Node *node)
{
    static const char *const others[] = {
        "Acos",       "Acosh",
        "Asin",       "Asinh",
        "Atan",       "Atanh",
        "BitShift",   "BitwiseAnd",
        "BitwiseNot", "BitwiseOr",
        "BitwiseXor", "Celu",
        "Cosh",       "DequantizeLinear",
        "Dropout",    "HardSigmoid",
        "HardSwish",  "Mean",
        "Mish",       "OneHot",
        "PRelu",      "QuantizeLinear",
        "Round",      "Selu",
        "Shrink",     "Sign",
        "Sinh",       "Softsign",
        "Tan",        "ThresholdedRelu",
    };
    return op_is(node->op, MAPS | BROADCASTS) || is_one_of(node, others, COUNT(others));
}

static bool is_reduction(const Node *node)
{
    return is_onnx_domain(node->domain) && strncmp(node->type, "Reduce", strlen("Reduce")) == 0;
}

/* For an operator that acts along the one axis that its attribute `axis` names: the default of that
 * attribute. False for other operators. */
static bool default_axis(const Node *node, int64_t *axis)
{
    static const char *const along_first[] = {"ArgMax",         "ArgMin",          "Gather",
                                              "GatherElements", "ScatterElements", "Split"};
    static const char *const along_last[] = {"LpNormalization", "TopK"};
    if (is_one_of(node, along_first, COUNT(along_first))) {
        *axis = 0;
        return true;
    }
    *axis = -1;
    return is_one_of(node, along_last, COUNT(along_last));
}

static bool is_softmax(const Node *node)
{
    static const char *const names[] = {"Hardmax", "LogSoftmax", "Softmax"};
    return is_one_of(node, names, COUNT(names));
}

static bool has_role(Dim dim, SizeRole role)
{
    for (int term = 0; dim.terms && term < dim.terms->count; term++)
        for (int i = 0; i < MAX_FACTORS && dim.terms->at[term].factors[i]; i++)
            if (dim.terms->at[term].factors[i]->role == role)
                return true;
    return false;
}

/* The first axis whose size grows with the new tokens, or -1. */
static int sequence_axis(const Type *type)
{
    for (int axis = 0; axis < type->rank; axis++)
        if (has_role(type->dims[axis], ROLE_SEQUENCE))
            return axis;
    return -1;
}

/* Where the model fixes the number of new tokens, only that number tells their axis. If two axes
 * have it, the last one is taken for features. */
static bool is_fixed_token_axis(Operand x, int64_t axis)
{
    Dim sequence = x.sizes[ROLE_SEQUENCE], dim = x.type->dims[axis];
    bool holds_flattened_batch =
        axis == 0 && dim_equal(dim, dim_mul(x.sizes[ROLE_BATCH], sequence));
    if (holds_flattened_batch)
        return true;
    if (axis == x.type->rank - 1)
        for (int earlier = 0; earlier < axis; earlier++)
            if (dim_equal(x.type->dims[earlier], sequence))
                return false;
    return dim_equal(dim, sequence);
}

/* Whether an axis, which may be negative, may hold tokens. The batch axis counts too, since one row
 * may be padded where another is not. */
static bool holds_tokens(Operand x, int64_t axis)
{
    if (!wrap_axis(&axis, MAX(x.type->rank, 0)))
        return axis != -1 || !x.ends_in_features;
    Dim dim = x.type->dims[axis];
    if (has_role(dim, ROLE_BATCH) || has_role(dim, ROLE_SEQUENCE) || has_role(dim, ROLE_PAST))
        return true;
    if (dim_is_number(dim))
        return is_fixed_token_axis(x, axis);
    /* A size that inference has lost, such as that of an expert's tokens. */
    return sequence_axis(x.type) < 0 && !(axis == x.type->rank - 1 && x.ends_in_features);
}

/* Whether `first` or any later axis may hold tokens. */
static bool holds_tokens_from(Operand x, int64_t first)
{
    int64_t end = first < 0 ? 0 : x.type->rank;
    for (int64_t axis = first; axis < end; axis++)
        if (holds_tokens(x, axis))
            return true;
    /* The loop is empty if the rank is not known. */
    return holds_tokens(x, first);
}

/* For a list of axes in the attribute "axes" or in operand `index`. An empty one means all. */
static bool names_token_axis(Operand x, const Node *node, int index)
{
    Ints axes;
    if (!int_list_of((Call){.node = node}, "axes", index, &axes))
        return true;
    for (int i = 0; i < axes.count; i++)
        if (holds_tokens(x, axes.at[i]))
            return true;
    return !axes.count && holds_tokens_from(x, 0);
}

static bool slices_tokens(Operand x, const Node *node)
{
    Slicing slicing;
    if (!slicing_of((Call){.node = node}, &slicing))
        return names_token_axis(x, node, SLICE_AXES);
    for (int axis = 0; axis < x.type->rank; axis++) {
        bool is_whole =
            slicing.step[axis] == 1 && dim_equal(slicing.count[axis], x.type->dims[axis]);
        if (!is_whole && holds_tokens(x, axis))
            return true;
    }
    return false;
}

static bool pads_tokens(Operand x, const Node *node)
{
    if (input(node, PAD_AXES))
        return names_token_axis(x, node, PAD_AXES);
    Ints pads;
    if (!int_list_of((Call){.node = node}, "pads", PAD_PADS, &pads))
        return true;
    /* The pads are for the start of every axis, and then for the end of every axis. */
    int rank = pads.count / 2;
    for (int i = 0; rank > 0 && i < pads.count; i++) {
        int axis_from_the_end = i % rank - rank;
        if (pads.at[i] != 0 && holds_tokens(x, axis_from_the_end))
            return true;
    }
    return false;
}

/* GatherND and ScatterND index as many leading axes as their indices are wide. */
static bool indexes_tokens(Operand x, const Node *node)
{
    Dim depth = last_dim(input(node, 1));
    int64_t first = attr_int(node, "batch_dims", 0);
    if (!dim_is_number(depth) || depth.constant > MAX_RANK || first < 0 || first > MAX_RANK)
        return true;
    for (int64_t axis = first; axis < first + depth.constant; axis++)
        if (holds_tokens(x, axis))
            return true;
    return false;
}

/* Whether a reshape puts several tokens, or parts of them, on an axis of fixed size. */
static bool regroups_tokens(const Type *from, const Type *to)
{
    int before = sequence_axis(from), after = sequence_axis(to);
    if (before < 0 || to->rank == UNKNOWN_RANK)
        return false;
    if (after < 0) {
        /* The token axis is gone, unless inference only lost it for want of the other sizes. */
        for (int axis = 0; axis < from->rank; axis++)
            if (!dim_comes_from_inputs(from->dims[axis]))
                return false;
        return true;
    }
    /* The elements from one token to the next must stay as many. */
    Dim old_step = dims_product(from->dims + before + 1, from->rank - before - 1);
    Dim new_step = dims_product(to->dims + after + 1, to->rank - after - 1);
    return dim_equal(from->dims[before], to->dims[after]) && dim_is_number(old_step) &&
           dim_is_number(new_step) && !dim_equal(old_step, new_step);
}

/* The part of an Einsum's equation from the subscripts of operand `index` on. */
static const char *subscripts_of(const char *equation, int index)
{
    for (int i = 0; i < index; i++) {
        const char *comma = strchr(equation, ',');
        equation = comma ? comma + 1 : equation + strlen(equation);
    }
    return equation;
}

/* An Einsum sums over each letter that its result lacks. */
static bool einsum_sums_tokens(Operand x, const Node *node, int index)
{
    const char *equation = attr_string(node, "equation", "");
    const char *result = strstr(equation, "->");
    const char *letters = subscripts_of(equation, index);
    size_t length = strcspn(letters, ",-"), ellipsis = strcspn(letters, ".");
    bool has_ellipsis = ellipsis < length;
    if (!result || strchr(letters, ' ') || (has_ellipsis && !strchr(result, '.')))
        return true;
    for (size_t i = 0; i < length; i++) {
        /* Letters before an ellipsis count from the first axis, and all others from the last. */
        int64_t axis = has_ellipsis && i < ellipsis ? (int64_t)i : (int64_t)i - (int64_t)length;
        if (!strchr(result, letters[i]) && holds_tokens(x, axis))
            return true;
    }
    return false;
}

/* The axis of operand 0 or 1 that a MatMul sums over: K, of [..., M, K] @ [..., K, N]. */
static int64_t summed_axis(const Node *node, int index)
{
    if (input(node, index)->type.rank == 1)
        return -1;
    if (index == 0)
        return attr_int(node, "transA", 0) ? -2 : -1;
    return attr_int(node, "transB", 0) ? -1 : -2;
}

static bool matmul_sums_tokens(Operand x, const Node *node, int index)
{
    if (node->op == OP_Einsum)
        return einsum_sums_tokens(x, node, index);
    if (attr_int(node, "transBatchA", 0) || attr_int(node, "transBatchB", 0))
        return true;
    if (index > 1) /* a bias, or scales */
        return false;
    /* The other operand has the same size there, and may know it better. */
    const Type *other = &input(node, 1 - index)->type;
    int64_t axis = summed_axis(node, 1 - index);
    if (!dim_is_number(x.sizes[ROLE_SEQUENCE]) && wrap_axis(&axis, MAX(other->rank, 0)) &&
        dim_is_number(other->dims[axis]))
        return false;
    return holds_tokens(x, summed_axis(node, index));
}

/* Before opset 13, a Softmax acts on all axes from `axis` on. */
static bool softmax_spans_tokens(Operand x, const Node *node)
{
    if (model_opset(node->graph->model, "") < 13)
        return holds_tokens_from(x, attr_int(node, "axis", 1));
    return holds_tokens(x, attr_int(node, "axis", -1));
}

bool acts_across_tokens(const Decoder *decoder, const Node *node, int index, bool ends_in_features)
{
    Operand x = {.type = &node->inputs[index].value->type,
                 .ends_in_features = ends_in_features,
                 .sizes = decoder->sizes};
    int64_t axis;
    double number;
    if (is_elementwise(node))
        return false;
    if (op_is(node->op, IS_MATMUL))
        return matmul_sums_tokens(x, node, index);
    if (op_is(node->op, RESHAPES))
        return regroups_tokens(x.type, &output(node, 0)->type);
    if (op_is(node->op, NORMALIZES))
        return holds_tokens_from(x, attr_int(node, "axis", -1));
    if (is_softmax(node))
        return softmax_spans_tokens(x, node);
    if (is_reduction(node))
        return names_token_axis(x, node, 1);
    if (default_axis(node, &axis))
        return holds_tokens(x, attr_int(node, "axis", axis));
    switch (node->op) {
    case OP_Slice: return slices_tokens(x, node);
    case OP_Pad: return pads_tokens(x, node);
    case OP_GatherND:
    case OP_ScatterND: return indexes_tokens(x, node);
    case OP_CumSum: return !scalar_of(input(node, 1), &number) || holds_tokens(x, (int64_t)number);
    case OP_GatedRMSNorm:
    case OP_MoE:
    case OP_QMoE: return holds_tokens(x, -1);
    /* These may displace or repeat tokens, but it takes another node to combine them. */
    case OP_Concat:
    case OP_ConstantOfShape:
    case OP_Expand:
    case OP_GatherBlockQuantized:
    case OP_MsRotaryEmbedding:
    case OP_QuantizedGather:
    case OP_Range:
    case OP_RotaryEmbedding:
    case OP_Tile:
    case OP_Transpose:
    case OP_Trilu: return false;
    default: return true;
    }
}

bool result_ends_in_features(const Node *node, const Value *result, bool operands_do)
{
    if (dim_is_number(last_dim(result)))
        return true;
    if (node->op == OP_Einsum || node->op == OP_Transpose)
        return false;
    if (op_is(node->op, IS_MATMUL))
        return constant_of(input(node, 1)) || dim_is_number(last_dim(input(node, 1)));
    if (op_is(node->op, RESHAPES))
        return operands_do && result->type.rank > 1;
    return operands_do && (!is_reduction(node) || attr_int(node, "keepdims", 1));
}
