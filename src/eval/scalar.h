/* The evaluator's arithmetic on single elements. */
#pragma once

#include "eval/step.h"

#include <float.h>
#include <math.h>

/* The NaN of 0 / 0 is negative on x86 and positive on Arm. A result has the same bytes on both. */
static inline Number real_number(double value)
{
    return (Number){.f = isnan(value) ? NAN : value};
}

/* Whether a double holds the integer, and all smaller ones. ONNX Runtime does some integer
 * arithmetic in doubles. */
static inline bool fits_double(int64_t value)
{
    const int64_t limit = (int64_t)1 << DBL_MANT_DIG;
    return value >= -limit && value <= limit;
}

/* The type of a running sum: 16-bit floats are added up in f32. */
static inline Dtype accumulator_dtype(Dtype dtype)
{
    return dtype == F16 || dtype == BF16 ? F32 : dtype;
}

/* *a = *a op b, for operands of type `dtype`, and without rounding to it. A unary operator ignores
 * `b`. False for an integer overflow or division by zero, on which runtimes differ. */
bool apply_scalar(const Step *step, Op op, Dtype dtype, Number *a, Number b);

/* *total += term, rounded as a runtime's running sum is. It is for sums whose order is fixed. */
bool add_in_order(const Step *step, Number *total, Number term);
