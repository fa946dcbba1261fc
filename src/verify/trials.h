/* Loads the models and their twins one after the other, never two at once, and runs each. */
#pragma once

#include "verify/judge.h"
#include "verify/quality.h"
#include "verify/weight_check.h"

/* All that is known before anything runs. */
typedef struct Verifier {
    const Subject *subjects;
    const VerifyOptions *options;
    Model *models[SUBJECTS]; /* as written, but tidied so that their Interfaces show */
    Pairing pairing;         /* whose models are the twins */
    bool has_twin[SUBJECTS]; /* that is not the model itself */
    Target cpu;              /* in the release that is loaded */
    CallPlan plan;
    Scenarios scenarios;
    Scoring scoring;
    Map compared; /* the names of outputs */
    Runtime *runtime;
    Scratch *scratch;
    Arena *arena;
    Verification *verification;
    Error *err;
} Verifier;

/* Fills in the verification's trials and quality. */
MUST_CHECK bool run_trials(Verifier *verifier);
