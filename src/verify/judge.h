/* Runs the loaded model through all scenarios: the first to record it, the second to judge it. */
#pragma once

#include "verify/samples.h"

/* What the first model gave. */
typedef struct Recording {
    Arena arena;
    Samples *samples; /* by scenario; NULL until it is made */
} Recording;

/* Marks the scenarios that the model refuses as skipped, and fails if one of those is essential. */
MUST_CHECK bool record_reference(const Callee *callee, Scenarios scenarios, double tolerance,
                                 Arena *arena, Recording *recording);
void recording_free(Recording *recording);

/* How far the loaded model is from a recording of the first, in the scenario where that is most. */
MUST_CHECK bool measure_movement(const Callee *callee, Scenarios scenarios,
                                 const Recording *recording, Measure measure, double *movement);

typedef struct Judging {
    const VerifyOptions *options;
    Scenarios scenarios;
    const Recording *reference;
    const Graph *first;
    bool takes_states;
    const char *missing_output; /* one of the first model's that the second lacks, or NULL */
    Map *compared;              /* gets the names of the outputs that were */
    Arena *arena;
} Judging;

/* Fills in the trial's findings. One that has passed with an earlier seed stays. Fails if the model
 * raises an error that is not its guard's. */
MUST_CHECK bool judge_candidate(const Callee *callee, const Judging *judging, Trial *trial);
