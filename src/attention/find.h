/* Finds attention, fused or spelt out, and what it does to its scores:
 *
 *     result = softmax(softcap(scale * query . key) + masks) . value
 *
 * This needs no shapes, and says nothing yet about where the operands come from. */
#pragma once

#include "model/flow.h"

/* A score at or below this gets no weight. Old exports mask with exactly this. */
#define HIDDEN_SCORE (-1e4)

typedef enum MaskUse { MASK_ADDS, MASK_KEEPS, MASK_HIDES } MaskUse;

typedef struct MaskTerm {
    Value *mask;
    MaskUse use;
    double weight;       /* by which it is multiplied, if it is added */
    const Value *scores; /* what it is broadcast against; NULL for [batch, heads, new, total] */
} MaskTerm;

typedef struct Attention {
    Node *node;        /* a Softmax, or a fused operator */
    Node *qk_matmul;   /* query . key, if spelt out */
    Node *result_node; /* the node that gives the result */
    Value *query, *key, *value;
    double scale; /* NAN for a fused operator's default */
    double softcap;
    VEC(MaskTerm) masks;
    Value *sinks;         /* a last column of scores, whose weight is dropped */
    Values scores;        /* those between the two products */
    const char *obstacle; /* why it is not of the form above, or NULL */
} Attention;
typedef VEC(Attention) Attentions;

/* In the order of the graphs and their nodes. */
Attentions find_attentions(const Model *model, const Flow *flow, Arena *arena);
