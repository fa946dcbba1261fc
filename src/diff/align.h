/* Pairs the nodes and values of two models by structure. Names count only for the interface, and
 * as a last resort between values that nothing else explains. */
#pragma once

#include "diff/diff.h"

/* A weight after, and one that it was made from. */
typedef struct Descent {
    Value *before, *after;
} Descent;

typedef struct Alignment {
    ModelPair *models;
    Arena *arena;
    const Model *model[SIDES];
    Node **nodes[SIDES];   /* by id: the counterpart, or NULL */
    Value **values[SIDES]; /* by id: the counterpart, or NULL */
    bool *differs[SIDES];  /* by node id: it has no counterpart, or one that is not the same */
    Map verdicts;          /* of same_constants() */
    VEC(Descent) descents;
} Alignment;

void align_models(Alignment *alignment);

/* Compares two constants by content, once. */
bool same_constants(Alignment *alignment, const Value *before, const Value *after);

/* Whether two nodes, or graph outputs, read the same. */
bool same_operand(Alignment *alignment, const Value *before, const Value *after);

/* A constant that is shown by name. Smaller ones are shown by value, as part of their node. */
bool is_weight(const Value *value);
/* All weights of a model, those in Constant nodes too. */
Values weights_of(const Model *model, Arena *arena);
/* A value that is made of the inputs' sizes alone, and is shown as those. */
bool is_sizes(const Value *value);
const char *sizes_text(const Value *value, bool with_names, Arena *arena);

/* The later stages of diff_models(). */
void diff_weights(Alignment *alignment, Diff *diff);
void diff_nodes(Alignment *alignment, bool is_rewrite, Diff *diff);
