/* Measures how much each weight's rounding error matters, by running the model with a like error in
 * that weight alone. */
#pragma once

#include "measure/moments.h"

/* Sets the sensitivities in statistics that have the moments. The model is left changed. */
MUST_CHECK bool measure_sensitivities(const Bench *bench, Model *model, UsedWeights all,
                                      const Workload *workload, const Blas *blas,
                                      Statistics *statistics);
