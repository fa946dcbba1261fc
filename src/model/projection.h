/* A linear layer, whichever way it is spelt: MatMul with or without a Transpose, Gemm, FusedMatMul
 * or MatMulNBits, with or without a bias. */
#pragma once

#include "ir/ir.h"

typedef struct Projection {
    Node *matmul;
    Value *x;
    Value *result;             /* after the bias */
    Value *stored;             /* the weight operand, behind its Transpose if it has one */
    const Tensor *weight;      /* [out, in]; NULL for MatMulNBits */
    const Tensor *bias;        /* [out], or NULL */
    bool is_stored_transposed; /* `stored` is [in, out] */
    int64_t outputs;
} Projection;

/* The content of a constant, or of an axis-0 Concat of constants. */
const Tensor *weight_of(const Value *value);

/* Whether one node reads a weight, and nothing else reads its parts. */
bool is_read_once(const Value *weight);

/* The projection whose product is `node`. It takes in a bias that nothing else comes between. */
bool projection_at(Node *node, Projection *projection);
/* That step alone, for a projection that has only its product, result and outputs so far. */
bool take_in_bias(Projection *projection);
/* The value that holds the projection's bias, or NULL. */
Value *bias_value(const Projection *projection);

/* Whether nothing but the projection reads its weight, so that rearranging it adds no copy. */
bool owns_weight(const Projection *projection);
