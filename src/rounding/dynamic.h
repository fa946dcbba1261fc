/* A linear layer as dynamic quantization spells it, with the weight's scale outside the MatMul:
 *
 *     codes, scale, zero point = DynamicQuantizeLinear(x)
 *     result = Cast(MatMulInteger(codes, weight, ...)) * (scale * weight's scales) */
#pragma once

#include "ir/ir.h"

typedef struct DynamicMatMul {
    Value *x, *scales, *result;
} DynamicMatMul;

/* Leaves *found as it is if the node is no such MatMulInteger. */
bool dynamic_matmul_at(const Node *node, DynamicMatMul *found);
