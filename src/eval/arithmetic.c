/* The evaluator's operators that compute. */
#include "eval/evaluate.h"

#include <math.h>
#include <string.h>

enum { MAX_PRODUCTS = 1 << 28 };

static Number real(double value)
{
    return (Number){.f = value};
}

/* The remainder with the sign of the divisor. */
static double floor_mod(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) == (b < 0) ? rest : rest + b;
}

static Number float_result(const Node *node, Op op, double a, double b)
{
    switch (op) {
    case OP_Add: return real(a + b);
    case OP_Sub: return real(a - b);
    case OP_Mul: return real(a * b);
    case OP_Div: return real(a / b);
    case OP_Mod: return real(attr_int(node, "fmod", 0) ? fmod(a, b) : floor_mod(a, b));
    case OP_Pow: return real(pow(a, b));
    case OP_Max: return real(isnan(a) || a > b ? a : b);
    case OP_Min: return real(isnan(a) || a < b ? a : b);
    case OP_Equal: return (Number){.i = a == b};
    case OP_Less: return (Number){.i = a < b};
    case OP_LessOrEqual: return (Number){.i = a <= b};
    case OP_Greater: return (Number){.i = a > b};
    case OP_GreaterOrEqual: return (Number){.i = a >= b};
    case OP_IsNaN: return (Number){.i = isnan(a) != 0};
    case OP_Abs: return real(fabs(a));
    case OP_Neg: return real(-a);
    case OP_Relu: return real(a < 0 ? 0 : a);
    case OP_Reciprocal: return real(1 / a);
    case OP_Sqrt: return real(sqrt(a));
    case OP_Exp: return real(exp(a));
    case OP_Log: return real(log(a));
    case OP_Cos: return real(cos(a));
    case OP_Sin: return real(sin(a));
    case OP_Tanh: return real(tanh(a));
    case OP_Floor: return real(floor(a));
    default: return real(ceil(a));
    }
}

static bool integer_mod(int64_t a, int64_t b, bool truncates, int64_t *result)
{
    if (b == 0 || a == INT64_MIN || (truncates && !(fits_double(a) && fits_double(b))))
        return false;
    *result = a % b;
    if (!truncates && *result != 0 && (*result < 0) != (b < 0))
        *result += b;
    return true;
}

/* False for an overflow or a division by zero, on which runtimes differ. */
static bool integer_result(const Node *node, Op op, int64_t a, int64_t b, int64_t *result)
{
    switch (op) {
    case OP_Add: return !__builtin_add_overflow(a, b, result);
    case OP_Sub: return !__builtin_sub_overflow(a, b, result);
    case OP_Mul: return !__builtin_mul_overflow(a, b, result);
    case OP_Neg: return !__builtin_sub_overflow(0, a, result);
    case OP_Abs: return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, result);
    case OP_Div:
        if (b == 0 || a == INT64_MIN)
            return false;
        *result = a / b;
        break;
    case OP_Mod: return integer_mod(a, b, attr_int(node, "fmod", 0), result);
    case OP_Max: *result = MAX(a, b); break;
    case OP_Min: *result = MIN(a, b); break;
    case OP_Relu: *result = MAX(a, 0); break;
    case OP_Equal: *result = a == b; break;
    case OP_Less: *result = a < b; break;
    case OP_LessOrEqual: *result = a <= b; break;
    case OP_Greater: *result = a > b; break;
    case OP_GreaterOrEqual: *result = a >= b; break;
    case OP_And: *result = a && b; break;
    case OP_Or: *result = a || b; break;
    case OP_Xor: *result = a != b; break;
    case OP_Not: *result = !a; break;
    default: return false;
    }
    return true;
}

/* *a = *a op b, for operands of type `dtype`. */
static bool combine(const Step *step, Op op, Dtype dtype, Number *a, Number b)
{
    if (!dtype_is_float(dtype))
        return integer_result(step->call.node, op, a->i, b.i, &a->i);
    *a = float_result(step->call.node, op, a->f, b.f);
    return true;
}

/* One more term of a sum whose order is fixed, and so its rounding too. */
static bool add_in_order(const Step *step, Number *total, Number term)
{
    Dtype dtype = step->in[0]->dtype;
    if (!combine(step, OP_Add, dtype, total, term))
        return false;
    *total = number_fit(running_dtype(dtype), *total);
    return true;
}

/* An operand in the shape of the result. The caller frees it. */
static bool expanded(const Step *step, const Array *x, Array *copy)
{
    int64_t strides[MAX_RANK];
    *copy = *step->out;
    copy->dtype = x->dtype;
    copy->at = NULL;
    if (!broadcast_strides(x, copy, strides) || array_allocate(copy, copy->count) != EVALUATED)
        return false;
    copy_strided(copy, x->at, strides);
    return true;
}

/* Folds an operand into the result so far. */
static bool accumulate(const Step *step, Op op, const Array *operand)
{
    Dtype dtype = step->in[0]->dtype;
    Array b;
    bool ok = (operand->dtype == dtype || (op == OP_Pow && dtype_is_float(dtype))) &&
              expanded(step, operand, &b);
    if (!ok)
        return false;
    for (int64_t i = 0; ok && i < b.count; i++)
        ok = op == OP_Sum ? add_in_order(step, &step->out->at[i], b.at[i])
                          : combine(step, op, dtype, &step->out->at[i],
                                    op == OP_Pow ? real(array_real(&b, i)) : b.at[i]);
    array_free(&b);
    return ok;
}

static bool select_where(const Step *step)
{
    Array yes = {0}, no = {0};
    bool ok = expanded(step, step->in[1], &yes) && expanded(step, step->in[2], &no);
    for (int64_t i = 0; ok && i < step->out->count; i++)
        step->out->at[i] = step->out->at[i].i ? yes.at[i] : no.at[i];
    array_free(&yes);
    array_free(&no);
    return ok;
}

static bool cast(const Step *step)
{
    const Array *x = step->in[0];
    Array *out = step->out;
    for (int64_t i = 0; i < out->count; i++) {
        double value = array_real(x, i);
        if (dtype_is_float(out->dtype)) {
            out->at[i].f = value;
        } else if (out->dtype == BOOL) {
            out->at[i].i = value != 0;
        } else if (dtype_is_float(x->dtype)) {
            out->at[i].i = fabs(value) < 0x1p62 ? (int64_t)value : 0;
            if ((double)number_fit(out->dtype, out->at[i]).i != trunc(value))
                return false;
        }
    }
    return true;
}

static bool clip(const Step *step)
{
    int count = step->call.node->input_count;
    const Array *low = count > 1 ? step->in[1] : NULL, *high = count > 2 ? step->in[2] : NULL;
    if ((low && !accumulate(step, OP_Max, low)) || (high && !accumulate(step, OP_Min, high)))
        return false;
    /* A missing bound is the largest finite number on some runtimes, and none on others. */
    for (int64_t i = 0; i < step->out->count; i++) {
        double value = array_real(step->out, i);
        if (isinf(value) && !(value < 0 ? low : high))
            return false;
    }
    return true;
}

static bool elementwise(const Step *step)
{
    const Node *node = step->call.node;
    int64_t strides[MAX_RANK];
    if (!broadcast_strides(step->in[0], step->out, strides))
        return false;
    copy_strided(step->out, step->in[0]->at, strides);
    if (node->op == OP_Where)
        return select_where(step);
    if (node->op == OP_Cast || node->op == OP_CastLike)
        return cast(step);
    if (node->op == OP_Clip)
        return clip(step);
    if (op_is(node->op, MAPS)) {
        for (int64_t i = 0; i < step->out->count; i++)
            if (!combine(step, node->op, step->in[0]->dtype, &step->out->at[i], (Number){0}))
                return false;
        return true;
    }
    for (int i = 1; i < node->input_count; i++)
        if (!accumulate(step, node->op, step->in[i]))
            return false;
    return true;
}

/* Whether a reduction has come this far alike on runtimes that wrap integers, and on those that
 * work in doubles and saturate. */
static bool is_exact(Dtype dtype, Number number)
{
    return dtype_is_float(dtype) ||
           (fits_double(number.i) && number_fit(dtype, number).i == number.i);
}

static bool reduce(const Step *step)
{
    const Array *x = step->in[0];
    Op op = step->call.node->op;
    Op each = op == OP_ReduceMax    ? OP_Max
              : op == OP_ReduceMin  ? OP_Min
              : op == OP_ReduceProd ? OP_Mul
                                    : OP_Add;
    bool selects = each == OP_Max || each == OP_Min;
    unsigned axes;
    if (!reduced_axes(step->call, &axes) || x->count == 0)
        return false;
    Array kept = *x, reduced = *x;
    for (int axis = 0; axis < x->rank; axis++)
        (axes >> axis & 1 ? kept.dims : reduced.dims)[axis] = 1;
    int64_t strides[MAX_RANK], terms = x->count / step->out->count;
    dense_strides(x, strides);
    for (int64_t i = 0; i < step->out->count; i++) {
        const Number *first = x->at + strided_offset(&kept, strides, i);
        Number *total = &step->out->at[i];
        *total = *first;
        for (int64_t term = 0; term < terms; term++) {
            Number next = first[strided_offset(&reduced, strides, term)];
            if ((term > 0 && !combine(step, each, x->dtype, total, next)) ||
                (!selects && !(is_exact(x->dtype, next) && is_exact(x->dtype, *total))))
                return false;
        }
        Number count = dtype_is_float(x->dtype) ? real((double)terms) : (Number){.i = terms};
        if (op == OP_ReduceMean && !combine(step, OP_Div, x->dtype, total, count))
            return false;
    }
    return true;
}

static bool cumulative_sum(const Step *step)
{
    const Array *x = step->in[0];
    int64_t axis = step->in[1]->count == 1 ? step->in[1]->at[0].i : MAX_RANK, strides[MAX_RANK];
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

static bool matmul(const Step *step)
{
    Array a = *step->in[0], b = *step->in[1], out = *step->out;
    if (a.rank < 2 || b.rank < 2 || !dtype_is_float(a.dtype) || a.dtype != b.dtype)
        return false;
    int64_t rows = a.dims[a.rank - 2], depth = a.dims[a.rank - 1], columns = b.dims[b.rank - 1];
    int64_t a_strides[MAX_RANK], b_strides[MAX_RANK];
    if (depth != b.dims[b.rank - 2] || depth > MAX_PRODUCTS / MAX(out.count, 1))
        return false;
    a.rank -= 2, b.rank -= 2, out.rank -= 2;
    if (!broadcast_strides(&a, &out, a_strides) || !broadcast_strides(&b, &out, b_strides))
        return false;
    memset(out.at, 0, (size_t)out.count * sizeof *out.at);
    for (int64_t row = 0; row * columns < out.count; row++) {
        const Number *left =
            a.at + (strided_offset(&out, a_strides, row / rows) * rows + row % rows) * depth;
        const Number *right = b.at + strided_offset(&out, b_strides, row / rows) * depth * columns;
        for (int64_t k = 0; k < depth; k++)
            for (int64_t column = 0; column < columns; column++)
                out.at[row * columns + column].f += left[k].f * right[k * columns + column].f;
    }
    return true;
}

static bool find_nonzero(const Step *step)
{
    const Array *x = step->in[0];
    int64_t strides[MAX_RANK], found = 0;
    dense_strides(x, strides);
    for (int64_t i = 0; i < x->count; i++) {
        for (int axis = 0; array_real(x, i) != 0 && axis < x->rank; axis++)
            step->out->at[axis * step->out->dims[1] + found].i = i / strides[axis] % x->dims[axis];
        found += array_real(x, i) != 0;
    }
    return true;
}

static bool generate(const Step *step)
{
    const Node *node = step->call.node;
    const Array *x = step->in[0];
    Array *out = step->out;
    const Attr *fill = find_attr(node, "value", ATTR_TENSOR);
    if (fill && (fill->tensor->recipe != RECIPE_MEMORY || fill->tensor->size == 0))
        return false;
    int first, count;
    measured_axes(step->call, &first, &count);
    for (int64_t i = 0; i < out->count; i++) {
        if (node->op == OP_ConstantOfShape)
            out->at[i] = fill ? number_load(out->dtype, fill->tensor->bytes, 0) : (Number){0};
        else
            out->at[i].i = node->op == OP_Size ? x->count : x->dims[first + i];
    }
    return true;
}

/* ONNX Runtime adds the step again and again, and does not multiply it. */
static bool range(const Step *step)
{
    Number *at = step->out->at;
    for (int64_t i = 0; i < step->out->count; i++) {
        at[i] = i == 0 ? step->in[0]->at[0] : at[i - 1];
        if (i > 0 && !add_in_order(step, &at[i], step->in[2]->at[0]))
            return false;
    }
    return true;
}

bool evaluate_arithmetic(const Step *step)
{
    Op op = step->call.node->op;
    bool ok = op_is(op, MAPS | BROADCASTS) ? elementwise(step)
              : op_is(op, REDUCES)         ? reduce(step)
              : op == OP_CumSum            ? cumulative_sum(step)
              : op == OP_NonZero           ? find_nonzero(step)
              : op == OP_Range             ? range(step)
              : op == OP_MatMul            ? matmul(step)
                                           : generate(step);
    Array *out = step->out;
    for (int64_t i = 0; ok && out->dtype != I64 && i < out->count; i++)
        out->at[i] = number_fit(out->dtype, out->at[i]);
    return ok;
}
