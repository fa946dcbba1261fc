/* A merged decoder is one If. Its `later` branch continues a KV cache, and its `first` branch
 * starts one. If the cache is taken to be empty, most of `later` computes what `first` does. This
 * finds the rest: the *forks*, which still need an If. */
#pragma once

#include "attention/decoder.h"
#include "weights/tiles.h"

typedef struct Branches {
    Node *node;
    Graph *later, *first;
} Branches;

/* One value, as each branch computes it. */
typedef struct Pair {
    Value *later, *first;
} Pair;

typedef struct Fork {
    Pair pair;
    VEC(Use *) uses; /* in the later branch, that must now read the If's result */
    bool is_attention;
    Value *result; /* for whoever builds the If */
} Fork;

typedef struct Pairing {
    VEC(Fork *) forks;
    bool *serves_both; /* by the id of a value of the later branch */
    Value **twins; /* by the id of an activation of the first branch: the equal one of the later */
} Pairing;

/* The decoder must come from visit_decoder(). */
MUST_CHECK bool pair_branches(const Decoder *decoder, Branches branches, const Workers *workers,
                              Arena *arena, Pairing *pairing, Error *why);
