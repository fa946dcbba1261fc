/* What two models are compared on. */
#pragma once

#include "verify/model_run.h"

typedef struct Scenario {
    const char *name;
    const char *skipped;   /* the assumption that it lies outside of, or NULL */
    Generation generation; /* if it has a prompt */
    int64_t batch, length; /* otherwise */
} Scenario;
typedef VEC(Scenario) Scenarios;

/* Fills in `input_plan` too. */
Scenarios choose_scenarios(const Model *const models[2], const Outline outlines[2],
                           InputPlan *input_plan, Arena *arena);
