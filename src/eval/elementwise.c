/* The result starts as operand 0, broadcast to its shape. Each rule then works on it in place. */
#include "eval/elementwise.h"

#include "eval/scalar.h"

#include <math.h>

/* A float of this magnitude or more is not converted, which in C might be undefined. */
#define LARGEST_CONVERTED 0x1p62

/* An operand in the shape of the result. The caller frees it. */
static bool broadcast_operand(const Step *step, const Array *x, Array *copy)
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

static bool apply_unary(const Step *step)
{
    const Number unused = {0};
    for (int64_t i = 0; i < step->out->count; i++)
        if (!apply_scalar(step, step->call.node->op, step->in[0]->dtype, &step->out->at[i], unused))
            return false;
    return true;
}

/* result = result op operand */
static bool apply_binary(const Step *step, Op op, const Array *operand)
{
    Dtype dtype = step->in[0]->dtype;
    bool takes_any_type = op == OP_Pow && dtype_is_float(dtype);
    Array b;
    if ((operand->dtype != dtype && !takes_any_type) || !broadcast_operand(step, operand, &b))
        return false;
    bool ok = true;
    for (int64_t i = 0; ok && i < b.count; i++) {
        Number *result = &step->out->at[i];
        if (op == OP_Sum)
            ok = add_in_order(step, result, b.at[i]);
        else if (op == OP_Pow)
            ok = apply_scalar(step, op, dtype, result, real_number(array_real(&b, i)));
        else
            ok = apply_scalar(step, op, dtype, result, b.at[i]);
    }
    array_free(&b);
    return ok;
}

static bool where(const Step *step)
{
    Array if_true = {0}, if_false = {0};
    bool ok = broadcast_operand(step, step->in[1], &if_true) &&
              broadcast_operand(step, step->in[2], &if_false);
    for (int64_t i = 0; ok && i < step->out->count; i++) {
        bool condition = step->out->at[i].i != 0;
        step->out->at[i] = condition ? if_true.at[i] : if_false.at[i];
    }
    array_free(&if_true);
    array_free(&if_false);
    return ok;
}

/* From one integer type to another there is nothing to do before the caller's rounding. */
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
        } else if (value == -INFINITY && out->dtype == I64) {
            /* T5 takes the logarithm of distances of 0. Saturating or not, this is what comes out.
             */
            out->at[i].i = INT64_MIN;
        } else if (dtype_is_float(x->dtype)) {
            /* Runtimes differ on any other float that the integer type does not hold. */
            out->at[i].i = fabs(value) < LARGEST_CONVERTED ? (int64_t)value : 0;
            if ((double)number_fit(out->dtype, out->at[i]).i != trunc(value))
                return false;
        }
    }
    return true;
}

static bool clip(const Step *step)
{
    const Array *low = optional_operand(step, 1), *high = optional_operand(step, 2);
    if ((low && !apply_binary(step, OP_Max, low)) || (high && !apply_binary(step, OP_Min, high)))
        return false;
    /* A missing bound is the largest finite number on some runtimes, and none on others. */
    for (int64_t i = 0; i < step->out->count; i++) {
        double value = array_real(step->out, i);
        const Array *bound = value < 0 ? low : high;
        if (isinf(value) && !bound)
            return false;
    }
    return true;
}

bool evaluate_elementwise(const Step *step)
{
    const Node *node = step->call.node;
    int64_t strides[MAX_RANK];
    if (!broadcast_strides(step->in[0], step->out, strides))
        return false;
    copy_strided(step->out, step->in[0]->at, strides);
    if (node->op == OP_Where)
        return where(step);
    if (node->op == OP_Cast || node->op == OP_CastLike)
        return cast(step);
    if (node->op == OP_Clip)
        return clip(step);
    if (op_is(node->op, MAPS))
        return apply_unary(step);
    for (int i = 1; i < node->input_count; i++)
        if (!apply_binary(step, node->op, step->in[i]))
            return false;
    return true;
}
