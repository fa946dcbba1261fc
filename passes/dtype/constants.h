/* How large and how small the float constants of a model are. */
#pragma once

#include "engine/rewriter.h"

#define F16_SMALLEST_NORMAL 0x1p-14

/* No real quantity is this large, so the model means infinity by it. A factor may be meant as it is
 * up to the very end of f32's range. */
#define PRACTICALLY_INFINITE 1e30
#define PRACTICALLY_INFINITE_FACTOR 1e38

/* Of the absolute values of a constant's finite elements. A fill is the large number that an
 * attention mask holds at the positions that it hides. */
typedef struct Extremes {
    double largest, smallest; /* `smallest` leaves out zeros; both are 0 if nothing else is there */
    double rms;               /* their root mean square */
    double smallest_fill;     /* the smallest that is large enough for a fill; else infinite */
    bool may_be_sentinel;     /* its largest elements may only mean infinity; see sentinels.h */
    bool has_near_one;        /* one of them is not 1, and rounds to 1 in the type of --dtype */
} Extremes;

/* The f32, f16 or bf16 tensor of an initializer, even one that the caller may override, or the one
 * that a ConstantOfShape repeats. NULL for any other value. */
const Tensor *stored_floats(const Value *value);
/* All values that have one. */
Values stored_values(Rewriter *rw);

/* Whether a number is not 1 or -1, and becomes that in a float type. */
bool rounds_to_one(float number, Dtype dtype);

/* Reads the constants, and fills `extremes` by value id. */
MUST_CHECK bool survey_constants(Rewriter *rw, Extremes *extremes);
