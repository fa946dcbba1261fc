/* A decoder's dimensions, fused or not: the heads of its layers, its KV cache, and its limits. */
#pragma once

#include "model/states.h"

enum { UNKNOWN_SIZE = -1 };
/* A shorter table is for something else, such as BERT's token types. */
enum { SMALLEST_POSITION_TABLE = 16 };

static inline int64_t shorter(int64_t a, int64_t b)
{
    return a == UNKNOWN_SIZE || b == UNKNOWN_SIZE ? MAX(a, b) : MIN(a, b);
}

typedef struct LayerOutline {
    const Node *node;
    int64_t heads, kv_heads, head_size; /* or UNKNOWN_SIZE */
    int64_t window;                     /* 0 for none, or UNKNOWN_SIZE */
} LayerOutline;

typedef struct CacheOutline {
    const State *state;
    int64_t heads, head_size;
    int64_t length; /* UNKNOWN_SIZE unless it is static */
} CacheOutline;

typedef struct Outline {
    const Interface *interface;
    VEC(LayerOutline) layers;
    VEC(CacheOutline) caches;      /* empty unless every KV cache comes back and has known heads */
    int64_t context;               /* the shortest table of positions, or UNKNOWN_SIZE */
    bool has_gqa, has_rope_in_gqa; /* or has what that is lowered to */
    bool takes_positions_from_mask;
} Outline;

/* The model must have its Interface. */
Outline outline_model(Model *model, Arena *arena);

/* GroupQueryAttention takes a row's real tokens to come first, unless the graph moves them. */
static inline bool needs_right_padding(const Outline *outline)
{
    return outline->has_gqa && outline->interface->padding != PADDING_ANYWHERE;
}

/* The number of rows in the smallest table that an integer input looks up, or UNKNOWN_SIZE. */
int64_t lookup_limit(Value *input);
