/* Scaled dot-product attention as two MatMuls and a Softmax. Both Attention and GroupQueryAttention
 * are lowered to it. A slot is an index along the sequence axis of the keys. */
#pragma once

#include "engine/build.h"

/* The axes of queries, keys and values. The scores have the keys on their last axis. */
enum { AXIS_BATCH, AXIS_HEADS, AXIS_TOKENS, AXIS_LAST };
/* Of both operators. */
enum { OUTPUT_PRESENT_KEY = 1, OUTPUT_PRESENT_VALUE, OUTPUT_SCORES };
enum { NO_LIMIT = -1 };

typedef struct Sdpa {
    Value *query, *keys, *values; /* [batch, heads or kv_heads, tokens, head_size] */
    Value *bias;                  /* added to the scores; or NULL */
    Value *mask;                  /* true where a query attends to a key; or NULL */
    Value *sinks;                 /* one more logit for each head, with no value; or NULL */
    int64_t heads, kv_heads, head_size;
    double scale;        /* NAN for 1 / sqrt(head_size) */
    double softcap;      /* applies if it is positive */
    Dtype softmax_dtype; /* NO_DTYPE for the query's */
} Sdpa;

Value *emit_sdpa(Rewriter *rw, const Sdpa *sdpa);

/* Hides the keys where `mask` is false, besides those that are hidden already. */
void add_mask(Rewriter *rw, Sdpa *sdpa, Value *mask);
/* Hides all keys but those at most `before` slots before each query and `after` slots after it.
 * Either may be NO_LIMIT, and causal attention has 0 for `after`. `slots` are the queries', as
 * [batch or 1, new]. */
void add_window_mask(Rewriter *rw, Sdpa *sdpa, Value *slots, int64_t before, int64_t after);

/* The number of keys, as an int64 scalar. */
Value *emit_key_count(Rewriter *rw, const Sdpa *sdpa);

/* Replaces the node's outputs: its result, and its present keys and values. */
void replace_outputs(Node *node, const Sdpa *sdpa, Value *result);
