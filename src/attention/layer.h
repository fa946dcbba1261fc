/* A decoder layer's attention, in the terms of GroupQueryAttention. */
#pragma once

#include "attention/qkv_source.h"

typedef struct LayerCache {
    Value *past, *present;
    Value *appended; /* the new tokens' keys or values */
    /* For a lowered GroupQueryAttention, which writes them after each row's real tokens: the Concat
     * that makes room for them, or the scatter itself if the cache is static. Else NULL. */
    const Node *room;
    int64_t slots; /* the length of a static cache, or 0 */
} LayerCache;

typedef struct Layer {
    const Attention *attention;
    Dtype dtype; /* the cache's */
    Heads query_heads, cache_heads;
    int64_t value_size; /* the size of the heads above is that of queries and keys */
    LayerCache keys, values;
    Values cache_path; /* from the attention's operands back to both caches' presents */
    double scale;      /* of the attention's query operand times the cached keys */
    double value_scale;
    const Tensor *sinks; /* [heads], or NULL */
} Layer;

typedef VEC(const Layer *) Layers;

/* Checks that the attention reads a KV cache, and that nothing else sees its scores. The
 * decoder must come from visit_decoder(). */
MUST_CHECK bool find_layer(const Decoder *decoder, const Attention *attention, Arena *arena,
                           Layer *layer, Error *why);

/* Checks that nothing but these layers, which have one cache, reads it. */
MUST_CHECK bool check_cache_readers(Layers layers, Arena *arena, Error *why);
