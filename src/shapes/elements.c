#include "shapes/elements.h"

/* Element `i` of an operand that is broadcast along a vector. */
static Dim element(const Node *node, int index, int i)
{
    const Type *type = &input(node, index)->type;
    int count = tracked_count(type);
    if (count == 1)
        return type->elements[0];
    return i < count ? type->elements[i] : dim_unknown();
}

/* The element of operand 0 at an index, which may be negative. */
static Dim element_at(const Node *node, Dim index)
{
    const Type *type = &input(node, 0)->type;
    int64_t at = index.constant;
    return dim_is_number(index) && wrap_axis(&at, MAX(tracked_count(type), 0)) ? type->elements[at]
                                                                               : dim_unknown();
}

/* The result of a comparison, which symbols may leave open. */
static Dim truth_value(bool is_surely_true, bool is_surely_false)
{
    if (is_surely_true)
        return dim_of(1);
    return is_surely_false ? dim_of(0) : dim_unknown();
}

static Dim larger_of(Dim a, Dim b)
{
    if (dim_at_most(a, b))
        return b;
    return dim_at_most(b, a) ? a : dim_unknown();
}

static Dim smaller_of(Dim a, Dim b)
{
    if (dim_at_most(a, b))
        return a;
    return dim_at_most(b, a) ? b : dim_unknown();
}

static bool is_below(Dim a, Dim b)
{
    return dim_at_most(dim_add(a, dim_of(1)), b);
}

static Dim apply_binary(Op op, Dim a, Dim b)
{
    switch (op) {
    case OP_Add: return dim_add(a, b);
    case OP_Sub: return dim_sub(a, b);
    case OP_Mul: return dim_mul(a, b);
    case OP_Div:
        return dim_is_number(a) && dim_is_number(b) && b.constant > 0
                   ? dim_of(a.constant / b.constant)
                   : dim_div(a, b);
    case OP_Max: return larger_of(a, b);
    case OP_Min: return smaller_of(a, b);
    case OP_Equal: return truth_value(dim_equal(a, b), is_below(a, b) || is_below(b, a));
    case OP_Less: return truth_value(is_below(a, b), dim_at_most(b, a));
    case OP_Greater: return truth_value(is_below(b, a), dim_at_most(a, b));
    default: return dim_unknown();
    }
}

/* Element `i` of a Concat of vectors. */
static Dim concatenated(const Node *node, int i)
{
    for (int part = 0; part < node->input_count; part++) {
        const Type *type = &input(node, part)->type;
        if (type->rank != 1 || !dim_is_number(type->dims[0]))
            break;
        if (i < type->dims[0].constant)
            return element(node, part, i);
        i -= (int)type->dims[0].constant;
    }
    return dim_unknown();
}

static Dim result_element(const Node *node, Dtype dtype, int i)
{
    const Type *x = &input(node, 0)->type;
    Call call = {.node = node};
    switch (node->op) {
    case OP_Shape: {
        int first, count;
        shape_op_axes(call, &first, &count);
        return x->dims[first + i];
    }
    case OP_Size: return x->rank == UNKNOWN_RANK ? dim_unknown() : dims_product(x->dims, x->rank);
    case OP_Gather: return element_at(node, element(node, 1, i));
    case OP_Concat: return concatenated(node, i);
    case OP_Slice: {
        Slicing slicing;
        if (x->rank != 1 || !slicing_of(call, &slicing))
            return dim_unknown();
        return element_at(node, dim_add(slicing.start[0], dim_of(i * slicing.step[0])));
    }
    case OP_ConstantOfShape: {
        const Attr *value = find_attr(node, "value", ATTR_TENSOR);
        bool known = value && value->tensor->recipe == RECIPE_MEMORY && value->tensor->size;
        return known ? dim_of(number_load(dtype, value->tensor->bytes, 0).i) : dim_unknown();
    }
    case OP_Neg: return dim_sub(dim_of(0), element(node, 0, i));
    case OP_Abs:
        return dim_at_most(dim_of(0), element(node, 0, i)) ? element(node, 0, i) : dim_unknown();
    case OP_Where: {
        Dim condition = element(node, 0, i);
        return dim_is_number(condition) ? element(node, condition.constant ? 1 : 2, i)
                                        : dim_unknown();
    }
    case OP_Cast:
    case OP_CastLike:
    case OP_Expand: return element(node, 0, i);
    default:
        if (op_is(node->op, RESHAPES))
            return element(node, 0, i);
        return node->input_count == 2 && op_is(node->op, BROADCASTS)
                   ? apply_binary(node->op, element(node, 0, i), element(node, 1, i))
                   : dim_unknown();
    }
}

bool result_elements(const Node *node, Dtype dtype, int count, Dim *elements)
{
    if (node->op == OP_UNKNOWN || node->op == OP_Constant)
        return false;
    bool is_any_known = count == 0;
    for (int i = 0; i < count; i++) {
        Dim dim = result_element(node, dtype, i);
        if (dim_is_number(dim))
            dim = dim_of(number_fit(dtype, (Number){.i = dim.constant}).i);
        else if (dtype == BOOL) /* a symbolic size that was cast may be 0 or not */
            dim = dim_unknown();
        elements[i] = dim;
        if (!dim_is_unknown(dim))
            is_any_known = true;
    }
    return is_any_known;
}
