/* Changes the float types of nodes, weights and ports, and puts a Cast wherever two types meet. The
 * caller says which type each is to have. A port is an input or an output of the model, or a result
 * of an If: a value whose type is declared, and so does not follow from a node's. */
#pragma once

#include "engine/rewriter.h"

/* The new types. NO_DTYPE leaves a node or a port as it is. */
typedef struct Retyping {
    Dtype *of_node; /* by node id: the type that it is to compute in */
    Dtype *of_port; /* by value id */
} Retyping;

/* A retyping that changes nothing yet. */
Retyping new_retyping(Rewriter *rw);

/* The port that decides an output's type: its own value for the model's, and the If's result for a
 * branch's. NULL for that of any other subgraph, which keeps its type. */
const Value *port_of(const Output *out);

/* The type that input `index` gets if its node computes in `dtype`. It keeps its own if the schema
 * does not allow the other, or if it holds coordinates. */
Dtype operand_dtype(const Node *node, int index, Dtype dtype);

/* A copy of the node that computes in `dtype`, linked to nothing, to ask questions of. */
const Node *retyped_copy(Arena *arena, const Node *node, Dtype dtype);

/* Sets *retyped_nodes to the number of nodes whose results changed their type, and leaves the model
 * to be sorted. Fails if a small weight cannot be read, or does not fit its new type. */
MUST_CHECK bool retype_model(Rewriter *rw, Retyping retyping, size_t *retyped_nodes);

/* The weight in another type, with magnitudes above `limit` clamped to it. NULL, with rw->err set,
 * if it is small and cannot be read or does not fit. */
const Tensor *converted_weight(Rewriter *rw, const Tensor *tensor, const char *name, Dtype dtype,
                               float limit);
