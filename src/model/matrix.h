/* The elements of a float weight as its MatMul or lookup sees them, after the nodes that prepare
 * it. Nothing is read: the tensor is a recipe. */
#pragma once

#include "model/weight.h"

typedef struct Matrix {
    Value *source;        /* see constant_source() */
    const Tensor *tensor; /* [N, K], in f32, f16 or bf16; NULL if `obstacle` is set */
    const char *obstacle; /* why the weight is no such matrix */
    int rank;             /* of the operand, which may have leading axes of size 1 */
} Matrix;

/* False if the weight is not made of constants. */
bool read_matrix(const WeightView *weight, Matrix *matrix);

/* For the weight of a float MatMul that is a matrix worth quantizing. With K = 1 it would be an
 * outer product, as of RoPE's positions and frequencies. */
bool read_linear_weight(const WeightView *weight, Matrix *matrix);

/* As read_matrix(), for a weight that is prepared from `origin`, a computed value with this
 * content. */
Matrix read_matrix_from(const WeightView *weight, Value *origin, const Tensor *content);

/* The obstacle of a weight that holds several matrices. */
#define STACK_OBSTACLE "it is a stack of matrices"
