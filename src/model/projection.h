/* A linear layer, x @ transpose(weight) + bias, whichever way it is spelt: MatMul with or without a
 * Transpose, Gemm, FusedMatMul or MatMulNBits, with or without a bias. */
#pragma once

#include "model/constant.h"
#include "model/weight.h"

typedef struct Projection {
    Node *matmul;
    WeightView view; /* of `matmul` */
    Value *x;
    Value *result;             /* after the bias */
    Value *stored;             /* the weight operand, behind its Transpose if it has one */
    const Tensor *weight;      /* [N, K]; NULL if it is quantized */
    bool is_stored_transposed; /* `stored` is [K, N] */
    Value *bias;               /* a constant [N], or NULL */
    int64_t outputs;           /* N */
} Projection;

/* The projection whose MatMul is `node`. */
bool projection_at(Node *node, Projection *projection);

/* Whether nothing but the projection reads its weight, so that rearranging it adds no copy. */
bool owns_weight(const Projection *projection);

typedef struct Bias {
    Value *value;  /* NULL if there is none */
    Value *result; /* of the MatMul and the bias together */
} Bias;

/* The bias of any MatMul: its own operand, or else a constant [N] that its one reader adds. */
Bias find_bias(const WeightView *weight);
