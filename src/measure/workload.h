/* The calls that a model is calibrated on: those of --inputs, the text of --tokens, or else text
 * that it samples itself. */
#pragma once

#include "measure/bench.h"

typedef struct Workload {
    CallPlan plan;
    GivenCalls given;
    Sequences windows; /* of text; all but the last token of each are fed */
    bool can_sample;
} Workload;

/* For calls that suit both models, which may be the same. Fails if there would be none. */
MUST_CHECK bool plan_workload(const Bench *bench, Model *const models[SUBJECTS],
                              Workload *workload);

/* Has the loaded model write the windows. */
MUST_CHECK bool sample_workload(const Bench *bench, const Callee *callee, Workload *workload);

/* The given calls, and then one for each window. */
Scenarios scenarios_of(const Workload *workload, Arena *arena);
