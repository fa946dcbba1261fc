/* What a weight is for, and which weights of one model were rounded to make one of the other. */
#pragma once

#include "diff/align.h"
#include "rounding/stored.h"

typedef struct Role {
    const char *name; /* "MLP up projection", or NULL */
    int layer;        /* or negative */
} Role;

/* A matrix of the second model that is quantized or converted. */
typedef struct Rounded {
    const StoredMatrix *matrix;
    StoredMatrices sources;
} Rounded;

typedef struct Roles {
    Role *by_id; /* of the second model's weights */
    VEC(Rounded) rounded;
} Roles;

/* Weights are read only if the two models store some in different types or formats. Those of the
 * second that `is_kept` marks, by value id, are not looked for. */
Roles find_roles(Alignment *alignment, const bool *is_kept);
