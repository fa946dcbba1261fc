/* The places in a model's main graph where a float weight is used. */
#pragma once

#include "model/matrix.h"

typedef struct Site {
    Node *node;
    Value *x; /* what the weight multiplies; NULL for a lookup */
} Site;

typedef struct UsedWeight {
    const char *name;     /* see original_name() */
    const Tensor *tensor; /* [N, K] */
    bool is_of_a_stack;   /* one expert's, which gets only some of the tokens */
    VEC(Site) sites;
} UsedWeight;
typedef VEC(UsedWeight *) UsedWeights;

UsedWeights find_used_weights(const Model *model, Arena *arena);
