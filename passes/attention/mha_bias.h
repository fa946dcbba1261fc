/* An attention's masks and biases as the one attention_bias of MultiHeadAttention. */
#pragma once

#include "attention/find.h"
#include "attention/heads.h"
#include "engine/build.h"

typedef struct MhaBias {
    Value *bias; /* [batch or 1, heads or 1, queries or 1, keys or 1]; or NULL */
    /* [batch or 1, queries or 1, heads or 1, 1]: 0 for a query whose result must be zeros, else 1.
     * NULL if there is no such query. */
    Value *sees_a_key;
} MhaBias;

/* Whether the ranks that emit_mha_bias() needs are known; declines if not. */
bool can_emit_mha_bias(Rewriter *rw, const Attention *attention);
MhaBias emit_mha_bias(Rewriter *rw, const Attention *attention, int64_t heads, Dtype dtype);

/* [batch * heads, rows, columns] as [batch, heads, rows, columns]. */
Value *emit_heads_apart(Rewriter *rw, Value *x, int64_t heads);
