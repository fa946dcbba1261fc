/* A decoder layer's attention, in the terms of GroupQueryAttention. */
#pragma once

#include "attention/qkv_source.h"

typedef struct LayerCache {
    Value *past, *present;
    Value *appended; /* the new tokens' keys or values */
} LayerCache;

typedef struct Layer {
    const Attention *attention;
    Dtype dtype; /* the cache's */
    Heads query_heads, cache_heads;
    LayerCache keys, values;
    double scale; /* of the attention's query operand times the cached keys */
    double value_scale;
    const Tensor *sinks; /* [heads], or NULL */
} Layer;

/* Checks that the attention reads a growing cache of its own, and that nothing else sees its
 * insides. The decoder must come from visit_decoder(). */
MUST_CHECK bool find_layer(const Decoder *decoder, const Attention *attention, Arena *arena,
                           Layer *layer, Error *why);
