/* How large and how small the constants of a model are. */
#pragma once

#include "engine/rewriter.h"

#define F16_SMALLEST_NORMAL 0x1p-14

/* No real quantity is this large. As a factor, only the end of f32's range is beyond doubt. */
#define NO_BOUND 1e30
#define NO_BOUND_AS_FACTOR 1e38

/* Of the finite elements' absolute values. All are 0 if all elements are 0 or not finite. */
typedef struct Extremes {
    double largest, smallest; /* `smallest` leaves out zeros */
    double typical;           /* their root mean square */
    double least_fill;        /* the smallest that could be a mask's fill; else infinite */
    bool may_stand_in;        /* its largest elements may only hide scores, or mean "no bound" */
    bool nears_one;           /* one of them is not 1, and becomes 1 in the asked type */
} Extremes;

/* The tensor of a weight, of an overridable weight, or that a ConstantOfShape repeats; or NULL. */
const Tensor *stored_floats(const Value *value);
/* All values that have one. */
Values stored_values(Rewriter *rw);

/* Whether a number is not 1 or -1, and becomes that in a float type. */
bool rounds_to_one(float number, Dtype dtype);

/* Fills `extremes` by value id. */
MUST_CHECK bool survey_constants(Rewriter *rw, Extremes *extremes);
