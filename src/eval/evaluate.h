/* An interpreter for single operators: those that masks, positions, RoPE's cosines and sines, and
 * shape arithmetic are made of. Constant folding uses it, and so do the probes of attention.
 *
 * Floats are computed in double precision and rounded to their type after every operator. Where
 * runtimes differ from each other or from the standard, the outcome is INVALID. */
#pragma once

#include "eval/array.h"
#include "shapes/call.h"

bool can_evaluate(Op op);

/* Whether the operator only moves the elements of operand 0 (of all operands, for Concat). */
bool only_moves(Op op);

/* Computes output number `result`, unless it would have more than `limit` elements. `in` holds NULL
 * for an omitted operand. It uses only the node's operator and attributes, so the node may have
 * been erased. */
Outcome evaluate(const Node *node, const Array *const *in, int result, int64_t limit, Array *out);
