/* Gives nodes, weights and the interface other float types, with Casts wherever two types meet. */
#pragma once

#include "engine/rewriter.h"

/* f32, f16 or bf16. */
static inline bool is_convertible(Dtype dtype)
{
    return dtype_is_float(dtype) && dtype != F64;
}

/* NO_DTYPE leaves a node or a value as it is. */
typedef struct Retyping {
    Dtype *of_node; /* by node id: the type that it is to compute in */
    Dtype *of_port; /* by value id, for the model's inputs and outputs and the results of an If */
} Retyping;

/* One that changes nothing. */
Retyping new_retyping(Rewriter *rw);

/* The port that decides an output's type: its own value for the model's, and the If's result for a
 * branch's. NULL for that of any other subgraph, which keeps its type. */
const Value *port_of(const Output *out);

/* The type that input `index` gets if its node computes in `dtype`. It keeps its own if the schema
 * does not allow the other, or if it holds coordinates. */
Dtype operand_dtype(const Node *node, int index, Dtype dtype);

/* A copy of the node that computes in `dtype`, linked to nothing, to ask questions of. */
const Node *retyped_copy(Arena *arena, const Node *node, Dtype dtype);

/* Leaves the model to be sorted. Fails if a small weight cannot be read or does not fit. */
MUST_CHECK bool apply_retyping(Rewriter *rw, Retyping retyping);

/* The weight in another type, with all beyond `limit` clamped to it. NULL as above. */
const Tensor *converted_weight(Rewriter *rw, const Tensor *tensor, const char *name, Dtype dtype,
                               float limit);
