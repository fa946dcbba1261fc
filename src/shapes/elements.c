#include "shapes/elements.h"

/* Element `i` of an operand that is broadcast along a vector. */
static Dim element(const Node *node, int index, int i)
{
    const Type *type = &input(node, index)->type;
    int count = tracked_count(type);
    return count == 1 ? type->elements[0] : i < count ? type->elements[i] : dim_unknown();
}

static Dim element_at(const Node *node, Dim index)
{
    const Type *type = &input(node, 0)->type;
    int64_t at = index.constant;
    return dim_is_number(index) && wrap_axis(&at, MAX(tracked_count(type), 0)) ? type->elements[at]
                                                                               : dim_unknown();
}

static Dim verdict(bool surely, bool surely_not)
{
    return surely || surely_not ? dim_of(surely) : dim_unknown();
}

static bool is_below(Dim a, Dim b)
{
    return dim_at_most(dim_add(a, dim_of(1)), b);
}

static Dim combine(Op op, Dim a, Dim b)
{
    switch (op) {
    case OP_Add: return dim_add(a, b);
    case OP_Sub: return dim_sub(a, b);
    case OP_Mul: return dim_mul(a, b);
    case OP_Div:
        return dim_is_number(a) && dim_is_number(b) && b.constant > 0
                   ? dim_of(a.constant / b.constant)
                   : dim_div(a, b);
    case OP_Max: return dim_at_most(a, b) ? b : dim_at_most(b, a) ? a : dim_unknown();
    case OP_Min: return dim_at_most(a, b) ? a : dim_at_most(b, a) ? b : dim_unknown();
    case OP_Equal: return verdict(dim_equal(a, b), is_below(a, b) || is_below(b, a));
    case OP_Less: return verdict(is_below(a, b), dim_at_most(b, a));
    case OP_Greater: return verdict(is_below(b, a), dim_at_most(a, b));
    default: return dim_unknown();
    }
}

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
        measured_axes(call, &first, &count);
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
                   ? combine(node->op, element(node, 0, i), element(node, 1, i))
                   : dim_unknown();
    }
}

bool result_elements(const Node *node, Dtype dtype, int count, Dim *elements)
{
    if (!op_inputs(node->op))
        return false;
    bool any = count == 0;
    for (int i = 0; i < count; i++) {
        Dim dim = result_element(node, dtype, i);
        if (dim_is_number(dim))
            dim = dim_of(number_fit(dtype, (Number){.i = dim.constant}).i);
        else if (dtype == BOOL)
            dim = dim_unknown();
        elements[i] = dim;
        any |= !dim_is_unknown(dim);
    }
    return any;
}
