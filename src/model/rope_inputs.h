/* ONNX's RotaryEmbedding and com.microsoft's take the same operands, in different orders. */
#pragma once

#include "ir/ir.h"

typedef struct RopeInputs {
    Value *x, *cos, *sin;
    Value *positions; /* NULL if `cos` and `sin` are given for each token */
} RopeInputs;

static inline RopeInputs rope_inputs(const Node *node)
{
    if (node->op == OP_MsRotaryEmbedding)
        return (RopeInputs){.x = input(node, 0),
                            .positions = input(node, 1),
                            .cos = input(node, 2),
                            .sin = input(node, 3)};
    return (RopeInputs){.x = input(node, 0),
                        .cos = input(node, 1),
                        .sin = input(node, 2),
                        .positions = input(node, 3)};
}
