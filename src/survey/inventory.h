/* A model's weights by what they are for. Reads none of them. */
#pragma once

#include "attention/find.h"

/* A weight with several roles is counted under the first. */
typedef enum WeightRole {
    EMBEDDING,
    ATTENTION,
    FEED_FORWARD,
    HEAD,         /* the lm_head, or a classifier */
    ROTARY_TABLE, /* RoPE's cos and sin caches, or its frequencies */
    VECTOR,       /* a norm's scale, or a bias */
    OTHER_WEIGHT,
    WEIGHT_ROLES,
} WeightRole;

typedef struct Inventory {
    uint64_t by_role[WEIGHT_ROLES], by_dtype[DTYPE_COUNT], total; /* bytes */
    Strings tied; /* tables that are both looked up and multiplied by */
} Inventory;

Inventory take_inventory(const Model *model, Arena *arena);
const char *weight_role_name(WeightRole role);
