/* The two products and the Softmax that both Attention and GroupQueryAttention are lowered to. */
#pragma once

#include "engine/build.h"

/* All operands are [batch, heads, tokens, size], or broadcast against the scores. */
typedef struct Core {
    Value *query, *keys, *values;
    Value *bias, *seen, *sinks; /* optional */
    int64_t heads, kv_heads, size;
    double scale;        /* NAN for 1 / sqrt(size) */
    double softcap;      /* applies if it is positive */
    Dtype softmax_dtype; /* NO_DTYPE for the query's */
} Core;

Value *emit_core(Rewriter *rw, const Core *core);

/* Narrows core->seen to the keys at most `before` slots before each query and `after` slots after
 * it; -1 is no limit. `slots` are the queries', as [batch or 1, new]. */
void limit_sight(Rewriter *rw, Core *core, Value *slots, int64_t before, int64_t after);
void restrict_sight(Rewriter *rw, Core *core, Value *seen);

/* Replaces the node's outputs: its result, and its present keys and values. */
void replace_outputs(Node *node, const Core *core, Value *result);
