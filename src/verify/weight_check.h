/* Checks the weights of two models against each other, and makes their twins from the outcome. */
#pragma once

#include "verify/plan.h"
#include "verify/twin.h"
#include "verify/verify.h"

typedef struct Pairing {
    Arena arena;
    Model *models[SUBJECTS]; /* readings of their own, which become the twins */
    StoredMatrices matrices[SUBJECTS];
    int source; /* the model whose weights are the finer: mostly the first */
    WeightMatches matches;
    Dtype precision;
    Dtype constant_precision; /* the same among their constants, which is all that twins show */
    bool unstacks_experts;
    bool shares_quantized_weights; /* the source's twin takes some from the other */
} Pairing;

/* Call pairing_free() whatever the outcome. */
MUST_CHECK bool check_weights(const Subject subjects[SUBJECTS], const VerifyOptions *options,
                              Pairing *pairing, Arena *arena, WeightCheck *check, Error *err);
/* Changes both models. Sets is_changed[] for each that is not its own twin already. */
MUST_CHECK bool make_twins(Pairing *pairing, Target cpu, Workers workers, bool is_changed[SUBJECTS],
                           Error *err);
void pairing_free(Pairing *pairing);
