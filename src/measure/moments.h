/* Measures the second moments of every MatMul's inputs. The inputs wait in a file, so that only one
 * matrix of moments is in memory at a time. */
#pragma once

#include "calibration/blas.h"
#include "calibration/statistics.h"
#include "measure/sites.h"
#include "measure/workload.h"

/* Adds each weight to the statistics. Leaves the model as it was. */
MUST_CHECK bool measure_moments(const Bench *bench, Model *model, UsedWeights weights,
                                const Workload *workload, const Blas *blas, Statistics *statistics);
