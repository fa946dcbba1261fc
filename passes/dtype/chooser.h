/* The state of choose_types(), and the steps that record and query a decision. */
#pragma once

#include "passes/dtype/choose.h"
#include "passes/dtype/numbers.h"

typedef struct Chooser {
    Rewriter *rw;
    Judge *judge;
    Dtype asked; /* by --dtype */
    Decoder decoder;
    Nodes nodes; /* in order, those of a subgraph before its owner */
    Numbers numbers;
    Choice *choice;
    bool *carries_weight; /* by node id: a setup node that computes on a stored matrix */
} Chooser;

/* A setup node computes no activation, only masks, positions, RoPE tables or weights. Such nodes
 * stay in f32, and their results are cast once, where they meet the activations. This is the reason
 * that they are given. */
extern const char SETUP_REASON[];
bool is_kept_as_setup(const Chooser *chooser, const Node *node);

void give_asked_type(Chooser *chooser, const Node *node);
/* A node that has the asked type already stays as it is: its rounding is the model's own. One in
 * the other 16-bit type goes to f32. */
void keep_f32(Chooser *chooser, const Node *node, const char *reason);

/* Inputs first, then outputs. NULL for one that is omitted. */
Value *input_or_output(const Node *node, int index);
/* Those of f32, f16 and bf16 that are among a node's inputs and outputs. */
Dtypes float_types_of(const Node *node);
/* Whether the node would really compute in `dtype`, on a kernel of the target's own. */
bool target_takes(const Chooser *chooser, const Node *node, Dtype dtype);
/* Whether the target takes that type, or has no kernel for f32 either and falls back for both. */
bool runs_no_worse_than_f32(const Chooser *chooser, const Node *node, Dtype dtype);
/* Whether a node reads a stored matrix, or what setup nodes have made of one. */
bool reads_matrix(const Chooser *chooser, const Node *node);
/* The type in which a reader takes a value, as decided so far; NO_DTYPE if it takes only the shape.
 */
Dtype read_as(const Chooser *chooser, const Use *use);

/* regions.c: revises the choices for single nodes, where a group of them belongs together. */
void revise_regions(Chooser *chooser);

/* narrowing.c: saturates the sentinels that the final choice takes into the asked type. */
MUST_CHECK bool saturate_narrowed_sentinels(const Chooser *chooser);
