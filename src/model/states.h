/* The one definition of a KV cache and of a decoder's other states: how they are found, and how to
 * ask the model's Interface about them. */
#pragma once

#include "ir/ir.h"

/* A node that adds the new tokens' keys or values to a KV cache. */
typedef struct CacheUpdate {
    const Node *node;
    Value *appended; /* NULL if it is packed with the queries, or computed inside the node */
    Value *present;  /* NULL if omitted */
} CacheUpdate;

/* Whether a reader of a value treats it as a KV cache. */
bool cache_update_at(const Use *use, CacheUpdate *update);

/* These two fill model->interface. The first needs no types. The second needs the model typed, and
 * the roles of its inputs known. */
void find_caches(Model *model);
void find_recurrent_states(Model *model);

/* The state that a graph input or a node's operand is, or NULL. */
const State *state_of(const Value *value);

static inline bool is_kv_cache(const Value *value)
{
    const State *state = state_of(value);
    return state && state->kind == KV_CACHE;
}

/* Whether the KV cache has a fixed length. */
bool has_static_cache(const Interface *interface);

/* The graph output that a state comes back as, or NULL. */
static inline Value *present_of(const State *state)
{
    return state->output ? state->output->use.value : NULL;
}

/* The KV cache of rank 4 that is a node's operand `index`, provided that the node's own result is
 * what comes back. Else NULL. */
const State *cache_updated_by(const Node *node, int index);
