/* How an attention's keys or values follow from the KV cache. With grouped heads, exports repeat
 * each head of the cache for its group of query heads (repeat_kv), or let the MatMul broadcast it.
 * Keys are also transposed, and may be scaled. */
#pragma once

#include "attention/decoder.h"

/* operand = scale * cache, where query head h reads the cache's head h / (size of a group). */
typedef struct CacheRead {
    Value *cache; /* [batch, heads, total, size] */
    double scale;
    Values path; /* from the operand back to the cache */
} CacheRead;

/* `matmul` is the MatMul that takes `value` as its right operand, or NULL for a fused operator.
 * A `transposed` operand has its last two axes swapped. */
bool find_cache_read(const Decoder *decoder, Value *value, const Node *matmul, bool transposed,
                     int64_t query_heads, Arena *arena, CacheRead *read);
