#include "shapes/call.h"

#include <string.h>

const Type *operand(Call call, int index)
{
    if (index >= call.node->input_count)
        return NULL;
    if (call.types)
        return call.types[index];
    return input(call.node, index) ? &input(call.node, index)->type : NULL;
}

int tracked_count(const Type *type)
{
    if (!type || !type->elements)
        return -1;
    return type->rank == 0 ? 1 : (int)type->dims[0].constant;
}

bool wrap_axis(int64_t *axis, int rank)
{
    if (*axis < -rank || *axis >= rank)
        return false;
    if (*axis < 0)
        *axis += rank;
    return true;
}

int axis_of(Call call, int64_t fallback)
{
    int64_t axis = attr_int(call.node, "axis", fallback);
    return wrap_axis(&axis, operand(call, 0)->rank) ? (int)axis : -1;
}

/* As int_list_of(), but the items may be symbolic. Returns their count, or -1. */
static int sizes_of(Call call, const char *name, int index, Dim sizes[MAX_TRACKED])
{
    const Attr *attr = find_attr(call.node, name, ATTR_INTS);
    if (attr) {
        for (size_t i = 0; i < MIN(attr->count, MAX_TRACKED); i++)
            sizes[i] = dim_of(attr->ints[i]);
        return attr->count <= MAX_TRACKED ? (int)attr->count : -1;
    }
    int count = operand(call, index) ? tracked_count(operand(call, index)) : 0;
    for (int i = 0; i < count; i++)
        sizes[i] = operand(call, index)->elements[i];
    return count;
}

bool int_list_of(Call call, const char *name, int index, Ints *list)
{
    Dim sizes[MAX_TRACKED];
    list->count = sizes_of(call, name, index, sizes);
    for (int i = 0; i < list->count; i++) {
        if (!dim_is_number(sizes[i]))
            return false;
        list->at[i] = sizes[i].constant;
    }
    return list->count >= 0;
}

/* Wraps the axis and adds it to the set. False if it is out of range, or there already. */
static bool add_axis(unsigned *axes, int64_t *axis, int rank)
{
    if (rank > MAX_RANK || !wrap_axis(axis, rank) || has_axis(*axes, *axis))
        return false;
    *axes |= axis_bit(*axis);
    return true;
}

bool axes_of(Call call, int index, int rank, unsigned *axes)
{
    Ints list;
    *axes = 0;
    if (!int_list_of(call, "axes", index, &list))
        return false;
    for (int i = 0; i < list.count; i++)
        if (!add_axis(axes, &list.at[i], rank))
            return false;
    return rank != UNKNOWN_RANK;
}

bool reduced_axes(Call call, unsigned *axes)
{
    int rank = operand(call, 0)->rank;
    if (!axes_of(call, 1, rank, axes))
        return false;
    if (!*axes && !attr_int(call.node, "noop_with_empty_axes", 0))
        *axes = axis_bit(rank) - 1; /* all of them */
    return true;
}

bool perm_of(Call call, int64_t perm[MAX_RANK])
{
    const Attr *attr = find_attr(call.node, "perm", ATTR_INTS);
    int rank = operand(call, 0)->rank;
    unsigned seen = 0;
    if (rank == UNKNOWN_RANK || (attr && attr->count != (size_t)rank))
        return false;
    for (int i = 0; i < rank; i++) {
        perm[i] = attr ? attr->ints[i] : rank - 1 - i;
        if (perm[i] < 0 || !add_axis(&seen, &perm[i], rank))
            return false;
    }
    return true;
}

static int clamp_axis(int64_t axis, int rank)
{
    return (int)(axis < 0 ? MAX(axis + rank, 0) : MIN(axis, rank));
}

void shape_op_axes(Call call, int *first, int *count)
{
    int rank = MAX(operand(call, 0)->rank, 0);
    *first = clamp_axis(attr_int(call.node, "start", 0), rank);
    *count = MAX(clamp_axis(attr_int(call.node, "end", rank), rank) - *first, 0);
}

bool shape_op_reads(Call call, int axis)
{
    int first, count;
    shape_op_axes(call, &first, &count);
    return first <= axis && axis < first + count;
}

/* Wraps a slice bound by `size` and clamps it. Bounds beyond 32 bits mean "the end". */
static Dim clamp_bound(Dim bound, Dim size, Dim low, Dim high)
{
    if (dim_is_number(bound) && !dim_is_number(size) &&
        (bound.constant >= INT32_MAX || bound.constant <= -INT32_MAX))
        return bound.constant > 0 ? high : low;
    /* Minus the size is the start, even if that is 0 and so does not wrap. */
    if (dim_at_most(bound, dim_of(-1)) || dim_is(dim_add(bound, size), 0))
        bound = dim_add(bound, size);
    else if (!dim_at_most(dim_of(0), bound))
        return dim_unknown();
    if (dim_at_most(high, bound))
        return high;
    if (dim_at_most(bound, low))
        return low;
    return dim_at_most(low, bound) && dim_at_most(bound, high) ? bound : dim_unknown();
}

/* How many elements a positive step takes from a span: ceil(span / step), and at least 0. */
static Dim steps_within(Dim span, int64_t step)
{
    if (dim_at_most(span, dim_of(0)))
        return dim_of(0);
    if (dim_is_number(span))
        return dim_of((span.constant - 1) / step + 1);
    return step == 1 && dim_at_most(dim_of(0), span) ? span : dim_unknown();
}

static void slice_axis(Slicing *slicing, int64_t axis, Dim size, Dim start, Dim end, int64_t step)
{
    Dim high = step > 0 ? size : dim_sub(size, dim_of(1));
    start = clamp_bound(start, size, dim_of(0), high);
    end = clamp_bound(end, size, dim_of(step > 0 ? 0 : -1), high);
    slicing->start[axis] = start;
    slicing->count[axis] = step > 0 ? steps_within(dim_sub(end, start), step)
                                    : steps_within(dim_sub(start, end), -step);
    /* A backward start is clamped to the first element, which an empty axis does not have. */
    if (step < 0 && !dim_is(slicing->count[axis], 0) && !dim_at_most(slicing->count[axis], size))
        slicing->count[axis] = dim_is(size, 0) ? size : dim_unknown();
    /* With one element the step does not matter, and a huge one would overflow a stride. */
    slicing->step[axis] = dim_is(slicing->count[axis], 1) ? 1 : step;
}

bool slicing_of(Call call, Slicing *slicing)
{
    const Type *x = operand(call, 0);
    Dim starts[MAX_TRACKED], ends[MAX_TRACKED];
    int start_count = sizes_of(call, "starts", SLICE_STARTS, starts);
    int end_count = sizes_of(call, "ends", SLICE_ENDS, ends);
    Ints axes, steps;
    if (x->rank == UNKNOWN_RANK || !int_list_of(call, "axes", SLICE_AXES, &axes) ||
        !int_list_of(call, "steps", SLICE_STEPS, &steps))
        return false;
    int count = axes.count ? axes.count : start_count;
    if (count < 0 || (steps.count && steps.count != count))
        return false;

    *slicing = (Slicing){0};
    for (int axis = 0; axis < x->rank; axis++) {
        slicing->count[axis] = x->dims[axis];
        slicing->step[axis] = 1;
    }
    for (int i = 0; i < count; i++) {
        int64_t axis = axes.count ? axes.at[i] : i;
        int64_t step = steps.count ? steps.at[i] : 1;
        Dim start = start_count == count ? starts[i] : dim_unknown();
        Dim end = end_count == count ? ends[i] : dim_unknown();
        if (!add_axis(&slicing->axes, &axis, x->rank) || step == 0 || step == INT64_MIN)
            return false;
        /* Going backwards to the largest end takes nothing by the standard, and all on ONNX
         * Runtime. */
        if (step < 0 && (dim_is(end, INT32_MAX) || dim_is(end, INT64_MAX)))
            return false;
        slice_axis(slicing, axis, x->dims[axis], start, end, step);
    }
    return true;
}

bool scalar_of(const Value *value, double *scalar)
{
    const Tensor *tensor = constant_of(value);
    Number bytes;
    if (!tensor || !dtype_is_number(tensor->dtype) || tensor_count(tensor) != 1 ||
        !tensor_load(tensor, &bytes, &(Error){.message = ""}))
        return false;
    Number number = number_load(tensor->dtype, &bytes, 0);
    *scalar = dtype_is_float(tensor->dtype) ? number.f : (double)number.i;
    return true;
}

bool scalar_is(const Value *value, double number)
{
    double own;
    return scalar_of(value, &own) && own == number;
}

static bool bounds_along(Call call, int axis, Dim *start, Dim *end)
{
    Dim starts[MAX_TRACKED], ends[MAX_TRACKED];
    Slicing slicing;
    Ints steps;
    if (!slicing_of(call, &slicing) || slicing.axes != axis_bit(axis) ||
        !int_list_of(call, "steps", SLICE_STEPS, &steps) || (steps.count && steps.at[0] != 1) ||
        sizes_of(call, "starts", SLICE_STARTS, starts) != 1 ||
        sizes_of(call, "ends", SLICE_ENDS, ends) != 1)
        return false;
    *start = starts[0];
    *end = ends[0];
    return true;
}

bool slices_tail(Call call, int axis, Dim *count)
{
    Dim start, end;
    if (!bounds_along(call, axis, &start, &end) || !dim_at_most(dim_of(INT32_MAX), end))
        return false;
    *count = dim_sub(dim_of(0), start);
    return dim_at_most(dim_of(0), *count) && !dim_is(*count, 0);
}

bool slices_head(Call call, int axis, Dim *count)
{
    Dim start;
    return bounds_along(call, axis, &start, count) && dim_is(start, 0) &&
           dim_at_most(dim_of(0), *count);
}

Value *other_factor(const Node *mul, const Value *factor)
{
    if (!mul || mul->op != OP_Mul || (input(mul, 0) != factor && input(mul, 1) != factor))
        return NULL;
    return input(mul, input(mul, 0) == factor ? 1 : 0);
}

bool is_silu(const Node *node)
{
    return node && ((node->op == OP_QuickGelu && attr_float(node, "alpha", 0) == 1) ||
                    (node->op == OP_Swish && attr_float(node, "alpha", 1) == 1));
}
