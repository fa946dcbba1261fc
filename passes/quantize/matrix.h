/* A constant matrix as a product or a lookup sees it, through the nodes that prepare it. */
#pragma once

#include "engine/exclusions.h"

typedef struct Matrix {
    const Exclusions *exclusions;
    Value *source;        /* the constant, or the Concat of constants, that it comes from */
    const Tensor *tensor; /* without leading unit axes; NULL if `obstacle` is set */
    const char *obstacle; /* why a constant operand is no such matrix */
    int rank;             /* of the operand */
    bool is_excluded;     /* by --quantize-exclude, in whole or in part */
} Matrix;

/* Whether a node only casts, transposes or reshapes its first input. */
bool prepares_weight(const Node *node);
/* Where a chain of such nodes begins. */
Value *unprepared(Value *value);

/* False if the operand is not made of constants. */
bool read_matrix(const Exclusions *exclusions, Value *operand, Matrix *matrix);
