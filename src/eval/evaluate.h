/* Runs one operator on arrays: those that masks, positions, rotary angles and shape arithmetic are
 * made of. Floats are computed in double precision and rounded to their type at every step. Where
 * runtimes differ from each other or from the standard, the outcome is INVALID. */
#pragma once

#include "eval/array.h"
#include "shapes/call.h"

typedef struct Step {
    Call call;
    const Array *const *in; /* NULL where omitted */
    int result;
    Array *out; /* with its shape set and its elements allocated */
} Step;

bool can_evaluate(Op op);
/* Whether the operator only moves the elements of operand 0 (all operands, for Concat). */
bool only_moves(Op op);

/* Computes one result, unless it would have more than `limit` elements. It uses only the node's
 * operator and attributes, so the node may have been erased. */
Outcome evaluate(const Node *node, const Array *const *in, int result, int64_t limit, Array *out);

/* Every integer up to this is a double, in which ONNX Runtime does some integer arithmetic. */
static inline bool fits_double(int64_t value)
{
    return value >= -((int64_t)1 << 53) && value <= (int64_t)1 << 53;
}

/* The type of a running sum: 16-bit floats are added up in f32. */
static inline Dtype running_dtype(Dtype dtype)
{
    return dtype == F16 || dtype == BF16 ? F32 : dtype;
}

/* The two halves of evaluate(); false if the operands are invalid. */
bool evaluate_movement(const Step *step);
bool evaluate_arithmetic(const Step *step);
