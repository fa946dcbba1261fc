/* What became of each weight matrix of one model in another, found by content alone, and whether
 * rounding explains how it differs there.
 *
 * A MatMul's weight is matched row by row, since a model may pack several into one and reorder
 * their rows. A table or a stack must keep its rows in their places: a run reaches few of them, so
 * it would not notice. */
#pragma once

#include "rounding/stored.h"

/* A matrix of the source model. */
typedef struct WeightMatch {
    const StoredMatrix *source;
    StoredMatrices counterparts; /* the other model's matrices that have rows of it */
    /* The source, with each row as the other model has it. NULL unless that quantized some. */
    const Tensor *quantized;
    double error; /* |rounded - source| / |source|, over the rows that were found */
} WeightMatch;

/* A matrix of the other model that is further from its source than rounding explains. */
typedef struct WeightFault {
    const StoredMatrix *matrix;
    const char *reason;
    bool is_unrelated; /* none of its rows has a source */
} WeightFault;

typedef struct WeightMatches {
    VEC(WeightMatch) matches;
    VEC(WeightFault) faults;
} WeightMatches;

/* A float matrix that is mostly unlike any source is no fault: another tool may have folded a
 * factor into it, and running the models will tell. `slack` multiplies every bound. `precision` is
 * the coarsest float type of the two models. */
MUST_CHECK bool match_weights(StoredMatrices sources, StoredMatrices rounded, Dtype precision,
                              double slack, Arena *arena, WeightMatches *matches, Error *err);

/* The coarsest float type that a model computes in; f32 if there is none coarser. */
Dtype coarsest_float(const Model *model);
/* The same among its constants alone. */
Dtype coarsest_constant(const Model *model);
