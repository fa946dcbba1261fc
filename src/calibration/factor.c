#include "calibration/factor.h"

#include <math.h>
#include <stdlib.h>

/* Damping makes a singular matrix regular, and keeps the result from fitting the calibration text
 * too closely. The first two are shares of the median moment, since a few inputs may be a thousand
 * times the others. The last is a share of each input's own, against rounding in the moments. */
static const double DAMPING = 0.2, DAMPING_OF_A_TABLE = 1, OWN_DAMPING = 1e-3;

typedef struct Input {
    int64_t index;
    double moment;
} Input;

static int by_moment(const void *a, const void *b)
{
    const Input *left = a, *right = b;
    if (left->moment != right->moment)
        return left->moment < right->moment ? -1 : 1;
    return left->index < right->index ? -1 : 1;
}

static double moment_of(const float *triangle, const float *scales, int64_t a, int64_t b)
{
    double moment = triangle[triangle_index(MAX(a, b), MIN(a, b))];
    return scales ? moment / ((double)scales[a] * scales[b]) : moment;
}

/* Returns the median moment of the inputs that are not dead, or 1 if all are. */
static double order_inputs(const float *triangle, const float *scales, Factor *factor)
{
    int64_t size = factor->size, dead = 0;
    Input *inputs = reallocate(NULL, (size_t)size, sizeof *inputs);
    for (int64_t i = 0; i < size; i++)
        inputs[i] = (Input){.index = i, .moment = moment_of(triangle, scales, i, i)};
    qsort(inputs, (size_t)size, sizeof *inputs, by_moment);
    for (int64_t place = 0; place < size; place++) {
        factor->order[place] = inputs[place].index;
        if (inputs[place].moment <= 0)
            dead++;
    }
    double median = dead < size ? inputs[(dead + size) / 2].moment : 1;
    free(inputs);
    return median;
}

static void fill_damped(const float *triangle, const float *scales, double added, double share,
                        Factor *factor)
{
    for (int64_t row = 0; row < factor->size; row++) {
        double *out = factor->lower + row * factor->size;
        for (int64_t column = 0; column <= row; column++)
            out[column] = moment_of(triangle, scales, factor->order[row], factor->order[column]);
        out[row] += added + share * out[row];
    }
}

bool factor_moments(const Statistics *statistics, const Moments *moments, Conditioning conditioning,
                    const Blas *blas, Factor *factor, Error *err)
{
    enum { ATTEMPTS = 6, GROWTH = 10 };
    size_t size = (size_t)moments->size;
    *factor = (Factor){.size = moments->size,
                       .order = reallocate(NULL, size, sizeof *factor->order),
                       .lower = reallocate(NULL, size * size, sizeof *factor->lower)};
    float *triangle = read_moments(statistics, moments, err);
    if (!triangle)
        return false;
    const float *scales = conditioning.input_scales;
    double added = order_inputs(triangle, scales, factor) *
                   (conditioning.is_looked_up ? DAMPING_OF_A_TABLE : DAMPING);
    double share = OWN_DAMPING;
    bool ok = false;
    for (int i = 0; !ok && i < ATTEMPTS; i++, share *= GROWTH) {
        fill_damped(triangle, scales, added, share, factor);
        ok = cholesky(blas, factor->lower, factor->size) &&
             isfinite(cost_at(factor, factor->size - 1));
    }
    free(triangle);
    return ok || fail(err, "%s: holds moments that no inputs can have", statistics->file.path);
}

void factor_free(Factor *factor)
{
    free(factor->order);
    free(factor->lower);
    *factor = (Factor){0};
}
