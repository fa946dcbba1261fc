/* One number for how far a model's results are from a reference's: the KL divergence if they
 * predict tokens, and otherwise the squared relative error. */
#pragma once

#include "measure/workload.h"
#include "verify/judge.h"
#include "verify/quality.h"

typedef struct Yardstick {
    Scoring scoring; /* if its `logits` are set */
    Scenarios scenarios;
    Recording recording;
} Yardstick;

/* Records the loaded model, which is models[REFERENCE], on about as much text as `amount` says. It
 * samples that if it can, and otherwise takes the start of the workload. Call yardstick_free()
 * whatever the outcome. */
MUST_CHECK bool record_yardstick(const Bench *bench, const Callee *callee,
                                 Model *const models[SUBJECTS], const Workload *workload,
                                 Sampling amount, Yardstick *yardstick);
MUST_CHECK bool measure_distance(const Callee *callee, Yardstick *yardstick, double *distance);
void yardstick_free(const Bench *bench, Yardstick *yardstick);
