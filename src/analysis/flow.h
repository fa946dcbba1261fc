/* What each value's elements depend on. A value that only reads another's shape does not depend on
 * it. Covers the values that exist when it is made. */
#pragma once

#include "ir/ir.h"

/* A set of sources. Each of the first graph inputs, other than caches, has a bit of its own. */
typedef uint64_t Sources;
#define FROM_PRODUCT ((Sources)1 << 63) /* a matrix product, which masks never come from */
#define FROM_CACHE ((Sources)1 << 62)
#define FROM_OTHER_INPUT ((Sources)1 << 61)

typedef struct Flow {
    Sources *by_id;
    uint32_t count;
} Flow;

Flow trace_flow(const Model *model, Arena *arena);

static inline Sources sources_of(const Flow *flow, const Value *value)
{
    return value && value->id < flow->count ? flow->by_id[value->id] : 0;
}

/* Whether a graph input is keys or values of earlier tokens, which a node extends. */
bool is_cache_input(const Value *value);
