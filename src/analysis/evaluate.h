/* Runs one operator on arrays: those that masks, positions, rotary angles and shape arithmetic are
 * made of. Floats are computed in double precision and rounded to their type at every step. */
#pragma once

#include "analysis/array.h"
#include "analysis/call.h"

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

/* The two halves of evaluate(); false if the operands are invalid. */
bool evaluate_movement(const Step *step);
bool evaluate_arithmetic(const Step *step);
