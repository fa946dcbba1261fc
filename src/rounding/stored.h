/* A model's weight matrices as the f32 values that its nodes work with, however they are stored. */
#pragma once

#include "abi/format.h"
#include "model/weight.h"

typedef enum MatrixUse { MATRIX_MULTIPLIED, MATRIX_LOOKED_UP, MATRIX_STACKED } MatrixUse;

/* The grid that a matrix's values lie on. */
typedef struct Grid {
    const char *name; /* "f16", "int4", "fp4" */
    Dtype precision;  /* the float type of its values, or of its scales */
    /* The rest is for a quantized matrix. */
    int bits; /* 0 if it is not one */
    Dtype code_dtype;
    /* How many elements of a row share a scale; 0 if a scale is shared between rows. */
    int64_t block;
    float global_scale;
    bool has_feedback;    /* calibration moved each weight before rounding it */
    bool may_spare_a_bit; /* as other tools do, so that sums of products cannot saturate */
} Grid;

typedef struct StoredMatrix {
    Nodes readers; /* they all read it alike */
    MatrixUse use;
    const Tensor *values; /* f32 [N, K]; a stack is its matrices one under the other, as stored */
    /* The values with calibration's scales taken off, and the scales of its columns or NULL. */
    const Tensor *unscaled;
    const float *column_scales;
    Grid grid;
    Values parts;     /* the constants that it is made of; the floats or the codes come first */
    const char *role; /* "MLP up projection", or NULL */
    int layer;        /* or negative */
} StoredMatrix;
typedef VEC(StoredMatrix *) StoredMatrices;

/* In the order of the nodes. The model must be typed, and have its Interface. Left out are weights
 * that are computed, and those of operators that round their activations by scales of their own. */
StoredMatrices find_matrices(const Model *model, Arena *arena);

/* Takes note of which of a model's matrices were calibrated since it was `source`. */
void note_calibration(StoredMatrices matrices, const Model *model, const Model *source,
                      Arena *arena);

/* "layer 3 MLP up projection ('up.weight')"; not printable yet. */
const char *matrix_label(const StoredMatrix *matrix, Arena *arena);
