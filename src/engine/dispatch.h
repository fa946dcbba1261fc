/* Spells out a mixture of experts. Each of n tokens is repeated k times, which gives n * k *rows*,
 * and each row goes to one expert. */
#pragma once

#include "engine/build.h"

/* [n, size] to [n * k, size] */
Value *emit_repeated_rows(Rewriter *rw, Value *tokens, int64_t k, int64_t size);
/* Rows [n * k, size] and shares [n, k] to [n, size]. */
Value *emit_weighted_sum(Rewriter *rw, Value *rows, Value *shares, int64_t k, int64_t size);

/* Multiplies rows by the weights of `count` experts, one under the other. */
typedef Value *EmitProduct(Rewriter *rw, Value *rows, int64_t first, int64_t count,
                           const void *context);

/* One linear layer of every expert, made of MatMuls whose weights are constant matrices. */
typedef struct Dispatch {
    int64_t experts, outputs;
    EmitProduct *emit_product;
    const void *context;
} Dispatch;

/* Multiplies each row of a matrix by its expert's weight. `ids` has one expert for each row, and
 * none is negative.
 *
 * Where shapes may depend on values at no cost, the rows are sorted and each expert gets only its
 * own. Elsewhere one MatMul runs every expert on every row. */
Value *emit_dispatch(Rewriter *rw, Dispatch dispatch, Value *rows, Value *ids);
