/* Where an attention's queries, keys and values come from. */
#pragma once

#include "attention/trace.h"

/* Pair j of each head, (a, b), becomes (a cos - b sin, b cos + a sin). A graph may keep two copies
 * of each angle, so both of a pair's columns in the factors are noted. */
typedef struct Rope {
    int64_t pairs; /* 0 if nothing is rotated */
    bool interleaved;
    Factor cos, sin;
    int64_t cos_width, sin_width;       /* columns per token */
    int64_t *cos_columns, *sin_columns; /* [pairs][2] */
    double sin_sign;
} Rope;

typedef struct Heads {
    int64_t count, size;
    bool by_token; /* laid out [batch, new, heads, size], not [batch, heads, new, size] */
} Heads;

/* heads = scale * rotate(source[token][columns]) */
typedef struct QkvSource {
    Value *source;
    int64_t width;     /* of the source, per token */
    int64_t head_size; /* if the source is laid out [batch, heads, new, size]; else 0 */
    int64_t *columns;
    double scale;
    Rope rope;
} QkvSource;

typedef enum QkvFreedom { MAY_SCALE = 1, MAY_APPLY_ROPE = 2 } QkvFreedom;

/* Describes `value` in terms of the earliest source that allows it. */
bool find_qkv_source(const Decoder *decoder, Value *value, Heads heads, Dtype precision,
                     unsigned freedom, Arena *arena, QkvSource *qkv);

/* How an operand of a product reads the cache: operand = scale * cache, with each head of the cache
 * repeated for a group of query heads. */
typedef struct CacheRead {
    Value *cache; /* [batch, heads, total, size] */
    double scale;
    Values path; /* from the operand back to the cache */
} CacheRead;

/* `matmul` is the MatMul that takes `value` as its right operand, or NULL for a fused operator.
 * A `transposed` operand has its last two axes swapped. */
bool find_cache_read(const Decoder *decoder, Value *value, const Node *matmul, bool transposed,
                     int64_t query_heads, Arena *arena, CacheRead *read);
