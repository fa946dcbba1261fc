/* A decoder layer's attention, in the terms of GroupQueryAttention. */
#pragma once

#include "attention/qkv_source.h"

typedef struct LayerCache {
    Value *past, *present;
    Value *appended; /* what is appended */
} LayerCache;

typedef struct Layer {
    const Attention *attention;
    Dtype dtype; /* the cache's */
    Heads query_heads, cache_heads;
    LayerCache keys, values;
    double scale; /* of the product of the attention's query operand and the cached keys */
    double value_scale;
    const Tensor *sinks; /* [heads], or NULL */
} Layer;

/* Checks that the attention reads a growing cache of its own, and that nothing else sees its
 * insides. The model must be typed by assume_calling_convention(). */
MUST_CHECK bool find_layer(const Decoder *decoder, const Attention *attention, Arena *arena,
                           Layer *layer, Error *why);
