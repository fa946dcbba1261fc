/* A calibrated model's record, in its metadata, of the weights that were rounded with error
 * feedback and of how their channels were scaled. Running the model does not need it. `verify` and
 * `diff` do, to find each weight's source; a wrong record can only make them find fewer. */
#pragma once

#include "ir/ir.h"

#define CALIBRATED_WEIGHTS_KEY "rewrite.calibrated_weights.1"

/* Scales are powers of the eighth root of 2, so that each takes one letter. None is below 1/4,
 * which leaves an activation in f16 room to be divided by it. */
enum { STEPS_PER_OCTAVE = 8, LOWEST_STEP = -16, HIGHEST_STEP = 40 };

typedef struct ChannelScales {
    const int8_t *steps; /* NULL if nothing is scaled */
    int64_t count;
} ChannelScales;

/* The scales, or with a `power` of -1 their inverses. NULL if nothing is scaled. */
const float *channel_factors(ChannelScales scales, int power, Arena *arena);

/* Its columns were multiplied by `inputs`, and its rows divided by `outputs`. */
typedef struct CalibratedWeight {
    const char *name; /* which the names of its codes, scales and so on begin with */
    ChannelScales inputs, outputs;
} CalibratedWeight;
typedef VEC(CalibratedWeight) CalibratedWeights;

/* Adds to the record. */
void record_calibrated_weights(Model *model, CalibratedWeights weights);
/* CalibratedWeights by name. */
Map read_calibrated_weights(const Model *model, Arena *arena);
/* The one that an initializer belongs to, or NULL. */
const CalibratedWeight *calibrated_weight_of(const Map *record, const char *initializer);
