/* Why passes did not rewrite something: the text of --explain. */
#pragma once

#include "base/buffer.h"
#include "engine/ledger.h"

/* Refusals whose reasons differ at most in the names that they quote. */
typedef struct RefusalGroup {
    const Refusal *first;
    size_t count;
    bool names_differ;
    VEC(int) layers;
} RefusalGroup;
typedef VEC(RefusalGroup *) RefusalGroups;

/* In the order of their first members. */
RefusalGroups group_refusals(Arena *arena, Refusals refusals);

/* A pass's refusals and remarks, a group at a time. */
void print_explanation(Buffer *out, const Tally *tally);
/* The same for the nodes that no pass may touch. */
void print_opaque_nodes(Buffer *out, const Ledger *ledger);
