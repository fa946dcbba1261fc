/* A chain is element-wise arithmetic on one int64 tensor and on single numbers. If its result stops
 * changing beyond some range, as T5's buckets do, a short table gives it for every element. */
#pragma once

#include "ir/ir.h"

typedef struct Chain {
    Value *source;
    Nodes nodes; /* producers first; the last one gives the result */
} Chain;

typedef struct ChainTable {
    int64_t lowest, highest; /* beyond these the result is as at them; 0 lies between */
    /* The results from 0 to `highest`, and then from `lowest` to -1. So Gather, which counts
     * negative indices from the end, needs no offset. */
    const Tensor *results;
} ChainTable;

/* Whether a chain may hold the node, if its other operands are uniform. */
bool can_be_link(const Node *node);
/* Whether all its elements are one known number. */
bool is_uniform(const Value *value);

/* False unless the table is proved right for all integers up to 2^53 in magnitude, and however a
 * runtime rounds its logarithms. The table goes in `arena`. */
bool tabulate_chain(const Chain *chain, Arena *arena, ChainTable *table);
