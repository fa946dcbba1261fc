#include "eval/arithmetic.h"

#include "eval/elementwise.h"
#include "eval/scalar.h"

#include <string.h>

/* Of one MatMul. It bounds the time, which the size of the result alone does not. */
enum { MOST_MULTIPLICATIONS = 1 << 28 };

/* Whether a reduction has come this far alike on runtimes that wrap integers, and on those that
 * work in doubles and saturate. */
static bool is_exact(Dtype dtype, Number number)
{
    return dtype_is_float(dtype) ||
           (fits_double(number.i) && number_fit(dtype, number).i == number.i);
}

/* The operator that a reduction applies to its running total and the next term. */
static Op reduction_step(Op op)
{
    switch (op) {
    case OP_ReduceMax: return OP_Max;
    case OP_ReduceMin: return OP_Min;
    case OP_ReduceProd: return OP_Mul;
    default: return OP_Add;
    }
}

static bool reduce(const Step *step)
{
    const Array *x = step->in[0];
    unsigned axes;
    if (!reduced_axes(step->call, &axes) || x->count == 0)
        return false;
    /* One shape runs through the results, and the other through the terms of one result. */
    Array results = *x, terms = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        if (has_axis(axes, axis))
            results.dims[axis] = 1;
        else
            terms.dims[axis] = 1;
    }
    int64_t term_count = x->count / step->out->count;
    Number divisor =
        dtype_is_float(x->dtype) ? real_number((double)term_count) : (Number){.i = term_count};
    int64_t strides[MAX_RANK];
    dense_strides(x, strides);

    Op op = reduction_step(step->call.node->op);
    bool may_overflow = op == OP_Add || op == OP_Mul;
    for (int64_t i = 0; i < step->out->count; i++) {
        const Number *first = x->at + strided_offset(&results, strides, i);
        Number *total = &step->out->at[i];
        *total = *first;
        for (int64_t term = 0; term < term_count; term++) {
            Number next = first[strided_offset(&terms, strides, term)];
            if (term > 0 && !apply_scalar(step, op, x->dtype, total, next))
                return false;
            if (may_overflow && !(is_exact(x->dtype, next) && is_exact(x->dtype, *total)))
                return false;
        }
        if (step->call.node->op == OP_ReduceMean &&
            !apply_scalar(step, OP_Div, x->dtype, total, divisor))
            return false;
    }
    return true;
}

static bool cumulative_sum(const Step *step)
{
    const Array *x = step->in[0];
    if (step->in[1]->count != 1)
        return false;
    int64_t axis = step->in[1]->at[0].i, strides[MAX_RANK];
    if (!wrap_axis(&axis, x->rank))
        return false;
    dense_strides(x, strides);
    bool exclusive = attr_int(step->call.node, "exclusive", 0);
    bool reverse = attr_int(step->call.node, "reverse", 0);
    for (int64_t n = 0; n < x->count; n++) {
        int64_t i = reverse ? x->count - 1 - n : n;
        int64_t before = reverse ? i + strides[axis] : i - strides[axis];
        bool is_first = n / strides[axis] % x->dims[axis] == 0;
        step->out->at[i] = is_first ? (Number){0} : step->out->at[before];
        if (!(exclusive && is_first) &&
            !add_in_order(step, &step->out->at[i], x->at[exclusive ? before : i]))
            return false;
    }
    return true;
}

/* Of floats only, as in the outer product of positions and RoPE's frequencies. */
static bool matmul(const Step *step)
{
    const Array *a = step->in[0], *b = step->in[1];
    Array *out = step->out;
    if (a->rank < 2 || b->rank < 2 || !dtype_is_float(a->dtype) || a->dtype != b->dtype)
        return false;
    int64_t rows = a->dims[a->rank - 2], depth = a->dims[a->rank - 1];
    int64_t columns = b->dims[b->rank - 1];
    if (depth != b->dims[b->rank - 2] || depth > MOST_MULTIPLICATIONS / MAX(out->count, 1))
        return false;
    Array a_batch = matmul_batch_axes(a), b_batch = matmul_batch_axes(b);
    Array batch = matmul_batch_axes(out);
    int64_t a_strides[MAX_RANK], b_strides[MAX_RANK];
    if (!broadcast_strides(&a_batch, &batch, a_strides) ||
        !broadcast_strides(&b_batch, &batch, b_strides))
        return false;

    memset(out->at, 0, (size_t)out->count * sizeof *out->at);
    /* `row` counts through all matrices of the result. */
    for (int64_t row = 0; row * columns < out->count; row++) {
        int64_t a_matrix = strided_offset(&batch, a_strides, row / rows);
        int64_t b_matrix = strided_offset(&batch, b_strides, row / rows);
        const Number *left = a->at + (a_matrix * rows + row % rows) * depth;
        const Number *right = b->at + b_matrix * depth * columns;
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < columns; column++)
                out->at[row * columns + column].f += left[k].f * right[k * columns + column].f;
    }
    return true;
}

static bool nonzero(const Step *step)
{
    const Array *x = step->in[0];
    int64_t strides[MAX_RANK], found = 0;
    dense_strides(x, strides);
    for (int64_t i = 0; i < x->count; i++) {
        if (array_real(x, i) == 0)
            continue;
        for (int axis = 0; axis < x->rank; axis++)
            step->out->at[axis * step->out->dims[1] + found].i = i / strides[axis] % x->dims[axis];
        found++;
    }
    return true;
}

static bool constant_of_shape(const Step *step)
{
    Array *out = step->out;
    const Attr *fill = find_attr(step->call.node, "value", ATTR_TENSOR);
    if (fill && (fill->tensor->recipe != RECIPE_MEMORY || fill->tensor->size == 0))
        return false;
    for (int64_t i = 0; i < out->count; i++)
        out->at[i] = fill ? number_load(out->dtype, fill->tensor->bytes, 0) : (Number){0};
    return true;
}

static bool shape_or_size(const Step *step)
{
    const Array *x = step->in[0];
    int first, count;
    shape_op_axes(step->call, &first, &count);
    for (int64_t i = 0; i < step->out->count; i++)
        step->out->at[i].i = step->call.node->op == OP_Size ? x->count : x->dims[first + i];
    return true;
}

/* ONNX Runtime adds the delta again and again, and does not multiply it. */
static bool range(const Step *step)
{
    Number start = step->in[RANGE_START]->at[0], delta = step->in[RANGE_DELTA]->at[0];
    Number *at = step->out->at;
    for (int64_t i = 0; i < step->out->count; i++) {
        at[i] = i == 0 ? start : at[i - 1];
        if (i > 0 && !add_in_order(step, &at[i], delta))
            return false;
    }
    return true;
}

/* Only along the last axis, and for integer indices that are not negative. */
static bool one_hot(const Step *step)
{
    const Array *indices = step->in[0], *values = step->in[ONE_HOT_VALUES];
    int64_t axis = attr_int(step->call.node, "axis", -1), depth = step->out->dims[indices->rank];
    if ((axis != -1 && axis != indices->rank) || values->count != 2 ||
        dtype_is_float(indices->dtype))
        return false;
    for (int64_t i = 0; i < step->out->count; i++) {
        if (indices->at[i / depth].i < 0)
            return false;
        step->out->at[i] = values->at[indices->at[i / depth].i == i % depth];
    }
    return true;
}

static bool compute(const Step *step)
{
    Op op = step->call.node->op;
    if (op_is(op, MAPS | BROADCASTS))
        return evaluate_elementwise(step);
    if (op_is(op, REDUCES))
        return reduce(step);
    switch (op) {
    case OP_ConstantOfShape: return constant_of_shape(step);
    case OP_CumSum: return cumulative_sum(step);
    case OP_MatMul: return matmul(step);
    case OP_NonZero: return nonzero(step);
    case OP_OneHot: return one_hot(step);
    case OP_Range: return range(step);
    case OP_Shape:
    case OP_Size: return shape_or_size(step);
    default: return false;
    }
}

bool evaluate_arithmetic(const Step *step)
{
    if (!compute(step))
        return false;
    /* Everything was computed in doubles or in 64-bit integers. */
    Array *out = step->out;
    if (out->dtype != I64)
        for (int64_t i = 0; i < out->count; i++)
            out->at[i] = number_fit(out->dtype, out->at[i]);
    return true;
}
