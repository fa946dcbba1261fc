/* How large and how small the constants of a model are, and which only stand in for infinity. */
#pragma once

#include "engine/rewriter.h"

/* Of the finite elements' absolute values. All are 0 if all elements are 0 or not finite. */
typedef struct Extremes {
    double largest, smallest; /* `smallest` leaves out zeros */
    double typical;           /* their root mean square */
    bool is_mask_fill;        /* its largest elements only hide scores, or mean "no bound" */
} Extremes;

/* The tensor of a weight, of an overridable weight, or that a ConstantOfShape repeats; or NULL. */
const Tensor *stored_floats(const Value *value);

/* Fills `extremes` by value id, and lists the stand-ins for infinity that the asked type lacks. */
MUST_CHECK bool survey_constants(Rewriter *rw, Extremes *extremes, Values *stand_ins);

/* Clamps one of those to what the asked type holds. */
MUST_CHECK bool saturate(Rewriter *rw, Value *value);

/* Whether an input is only ever added to the scores of a Softmax, and so may hold such stand-ins.
 */
bool is_additive_mask(const Value *value);
