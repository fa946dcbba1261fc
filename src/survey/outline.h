/* What a decoder is, fused or not: its layers' attention, and how it must be called. */
#pragma once

#include "attention/padding.h"

enum { UNKNOWN_SIZE = -1 };

static inline int64_t shorter(int64_t a, int64_t b)
{
    return a == UNKNOWN_SIZE || b == UNKNOWN_SIZE ? MAX(a, b) : MIN(a, b);
}

typedef struct LayerOutline {
    const Node *node;
    int64_t heads, kv_heads, head_size; /* or UNKNOWN_SIZE */
    int64_t window;                     /* 0 for none, or UNKNOWN_SIZE */
} LayerOutline;

typedef struct CachePair {
    Value *past, *present;
    int64_t dims[4]; /* -1 for the batch, and for the length unless that is fixed */
} CachePair;

typedef struct Outline {
    Decoder decoder;
    VEC(LayerOutline) layers;
    VEC(CachePair) caches; /* empty unless every cache has an output and a known head size */
    int64_t context;       /* the shortest table of positions, or UNKNOWN_SIZE */
    bool has_gqa, has_rope_in_gqa; /* or has what that is lowered to */
    bool takes_positions_from_mask;
    bool moves_padding; /* it has the moves of the gqa pass */
    MaskConvention convention;
} Outline;

/* The model must be typed, and is so afterwards. */
Outline outline_model(Model *model, Arena *arena);

/* The number of rows in the smallest table that an integer input looks up, or UNKNOWN_SIZE. */
int64_t lookup_limit(const Outline *outline, Value *input);
