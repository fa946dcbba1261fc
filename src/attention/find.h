/* Finds attention, fused or spelt out, and what it does to its scores:
 *
 *     result = softmax(softcap(scale * query @ key) + masks) @ value
 *
 * This needs no shapes, and says nothing yet about where the operands come from. */
#pragma once

#include "model/flow.h"

/* A score at or below this gets no weight. Old exports mask with exactly this. */
#define HIDDEN_SCORE (-1e4)

typedef enum MaskUse {
    MASK_ADDS,  /* scores + mask */
    MASK_KEEPS, /* Where(mask, scores, -inf) */
    MASK_HIDES, /* Where(mask, -inf, scores) */
} MaskUse;

/* One of the masks that are applied to the scores. */
typedef struct MaskTerm {
    Value *mask;
    MaskUse use;
    double weight;       /* if it is added: what it is multiplied by on its way to the Softmax */
    double fill;         /* if it is not: the score that a hidden key gets instead */
    const Value *scores; /* what it is broadcast against; NULL for [batch, heads, new, total] */
} MaskTerm;

/* Whether an element of a mask leaves its score no weight. */
static inline bool term_hides(const MaskTerm *term, double element)
{
    if (term->use == MASK_ADDS)
        return element * term->weight <= HIDDEN_SCORE;
    return term->use == MASK_HIDES ? element != 0 : element == 0;
}

typedef VEC(MaskTerm) MaskTerms;

typedef struct Attention {
    Node *node;        /* a Softmax, or a fused operator */
    Node *qk_matmul;   /* query @ key; NULL for a fused operator */
    Node *result_node; /* probabilities @ value, or the fused operator */
    Value *query, *key, *value;
    Value *past_key, *past_value; /* if a fused operator takes those itself */
    double scale;                 /* NAN for a fused operator's default */
    double softcap;               /* 0 for none */
    MaskTerms masks;              /* the last to apply comes first */
    MaskTerms biases; /* those, and among them the ones that are computed from activations */
    bool zeroes_nan;  /* a query that sees no key gives zeros, and not NaN */
    /* Attention sinks: one more score in the Softmax's denominator. They are either a last column
     * of scores, whose weight is dropped, or a gate: result * sigmoid(logsumexp(scores) - sinks).
     */
    Value *sinks;
    Values gate;                    /* of that: its values from the product back to the logsumexp */
    Values scores;                  /* the scores and probabilities between the two MatMuls */
    const char *obstacle;           /* why it does not fit the formula above, or NULL */
    const char *obstacle_to_biases; /* the same, if `biases` may stand for the masks */
} Attention;
typedef VEC(Attention) Attentions;

/* With its gate, if it has one. */
static inline Value *attention_result(const Attention *attention)
{
    return attention->gate.count ? attention->gate.at[0] : output(attention->result_node, 0);
}

/* In the order of the graphs and their nodes. */
Attentions find_attentions(const Model *model, const Flow *flow, Arena *arena);
