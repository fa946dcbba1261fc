/* Where an attention's queries, new keys or new values come from: which columns of which earlier
 * value, mostly a projection's result, and with what scale and RoPE. */
#pragma once

#include "attention/trace.h"

/* Each pair (a, b) of a head becomes (a cos - b sin, b cos + a sin). The pairs take up the head's
 * first channels, and the others stay as they are. */
typedef struct Rope {
    int64_t pairs;    /* rotary_embedding_dim / 2; 0 if there is no RoPE */
    bool interleaved; /* pair j is channels (2j, 2j + 1), and not (j, j + pairs) */
    Factor cos, sin;
    int64_t cos_width, sin_width; /* the factors' columns per token */
    /* [pairs][2]: the factor's column for each member of a pair. They differ where the graph keeps
     * two copies of each number, as it does for rotate_half. */
    int64_t *cos_columns, *sin_columns;
    double sin_sign; /* -1 if the factor holds the negated sines, else 1 */
} Rope;

typedef struct Heads {
    int64_t count, size;
    bool is_token_major; /* laid out [batch, new, heads, size], not [batch, heads, new, size] */
} Heads;

/* For each token: heads = scale * RoPE(source[token][columns]) */
typedef struct QkvSource {
    Value *source;
    int64_t width;     /* the source's columns per token */
    int64_t head_size; /* if the source is laid out [batch, heads, new, size]; else 0 */
    int64_t *columns;  /* [heads][size]: the source's column for each channel */
    double scale;
    Rope rope;
} QkvSource;

/* What may lie between the source and the heads, besides changes of layout. */
typedef enum QkvFreedom { MAY_SCALE = 1 << 0, MAY_APPLY_ROPE = 1 << 1 } QkvFreedom;

/* Describes `value` in terms of the earliest source that allows it. `freedom` is a set of
 * QkvFreedom, and no Cast on the way may be to a type narrower than `precision`. */
bool find_qkv_source(const Decoder *decoder, Value *value, Heads heads, Dtype precision,
                     unsigned freedom, Arena *arena, QkvSource *qkv);
