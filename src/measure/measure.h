/* What --calibrate finds out by running models. */
#pragma once

#include "calibration/blas.h"
#include "calibration/statistics.h"
#include "measure/yardstick.h"

/* Fails early if the options give the model nothing to run on. */
MUST_CHECK bool check_workload(const Bench *bench, const char *file);

/* Adds to statistics that were begun. */
MUST_CHECK bool measure_statistics(const Bench *bench, const char *file, bool with_sensitivities,
                                   const Blas *blas, Statistics *statistics);

/* Holds several results of one input against it. They must all be called alike. */
typedef struct Examiner {
    const char *input;
    Workload workload;
    Yardstick yardstick;
    Model *reference, *first_result; /* which the workload's plan points into */
} Examiner;

MUST_CHECK bool examine_result(const Bench *bench, Examiner *examiner, const char *file,
                               double *distance);
void examiner_free(const Bench *bench, Examiner *examiner);
