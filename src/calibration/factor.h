/* The moments H of a MatMul's inputs as L @ transpose(L), with the inputs in rising order of their
 * own second moment. An error e in a row of the weight then costs |e @ L|^2 in the result.
 *
 * This is in f64, so that how a processor or OpenBLAS orders its sums all but never shows in a
 * rounded weight. */
#pragma once

#include "calibration/blas.h"
#include "calibration/statistics.h"

typedef struct Factor {
    int64_t size;
    int64_t *order; /* the input at each place */
    double *lower;  /* [size, size], by place */
} Factor;

typedef struct Conditioning {
    const float *input_scales; /* that the inputs will be divided by, or NULL */
    bool is_looked_up;         /* the weight is a table too, where every column counts alike */
} Conditioning;

/* Call factor_free() whatever the outcome. */
MUST_CHECK bool factor_moments(const Statistics *statistics, const Moments *moments,
                               Conditioning conditioning, const Blas *blas, Factor *factor,
                               Error *err);
void factor_free(Factor *factor);

/* What a squared error at a place costs, once the places before it have made up for what they can.
 */
static inline double cost_at(const Factor *factor, int64_t place)
{
    double diagonal = factor->lower[place * factor->size + place];
    return diagonal * diagonal;
}
