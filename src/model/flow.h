/* What each value's elements depend on. A value that only reads another's shape does not depend on
 * it. Covers the values that exist when it is made. */
#pragma once

#include "ir/ir.h"

/* A set of sources. Each watched input has a bit of its own, and all others share these. */
typedef uint32_t Sources;
enum {
    FROM_MATMUL = 1 << 0, /* a MatMul, which masks never come from */
    FROM_CACHE = 1 << 1,
    FROM_OTHER_INPUT = 1 << 2,
};

typedef struct Flow {
    Sources *by_id;
    uint32_t count;
} Flow;

Flow trace_flow(const Model *model, Arena *arena);
/* `watched` lists a few graph inputs, and may hold NULL. */
Flow trace_flow_watching(const Model *model, Values watched, Arena *arena);

static inline Sources sources_of(const Flow *flow, const Value *value)
{
    return value && value->id < flow->count ? flow->by_id[value->id] : 0;
}

/* The other direction, for any number of inputs: by value id, whether the elements of one of
 * `values` depend on it. `values` may hold NULL. */
const bool *find_upstream(const Model *model, Values values, Arena *arena);

/* Whether computing `value` needs `source`, if only for its shape. The graph must be sorted. */
bool depends_on(const Value *value, const Value *source);
