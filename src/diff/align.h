/* Pairs the nodes and values of two models by structure. Names count only for the interface, and
 * as a last resort between values that nothing else explains. */
#pragma once

#include "diff/operands.h"
#include "diff/result.h"

/* A weight of the second model, and one of the first that it was made from. */
typedef struct Derivation {
    Value *before, *after;
} Derivation;

typedef struct Alignment {
    ModelPair *models;
    Arena *arena;
    const Model *model[SIDES];
    Node **nodes[SIDES];   /* by id: the counterpart, or NULL */
    Value **values[SIDES]; /* by id: the counterpart, or NULL */
    bool *differs[SIDES];  /* by node id: it has no counterpart, or one that is not the same */
    Map compared;          /* the answers of same_constants() */
    VEC(Derivation) derivations;
} Alignment;

/* Fills `nodes`, `values` and `differs`. */
void align_models(Alignment *alignment);

/* Compares two constants by content, once. */
bool same_constants(Alignment *alignment, const Value *before, const Value *after);

/* Whether two nodes, or graph outputs, read the same. */
bool same_operand(Alignment *alignment, const Value *before, const Value *after);

/* The later stages of diff_models(). */
void diff_weights(Alignment *alignment, Diff *diff);
void diff_nodes(Alignment *alignment, bool is_rewrite, Diff *diff);
