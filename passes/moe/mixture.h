/* A mixture of experts, apart from how the graph spells it. With n tokens, E experts, and k of them
 * for each token:
 *
 *     y[t] = sum over j < k of  shares[t, j] * expert(choices[t, j], x[t])
 *     expert(e, x) = fc2[e] @ activation(fc1[e] @ x) */
#pragma once

#include "engine/build.h"
#include "model/experts.h"

/* One linear layer of every expert. */
typedef struct Stack {
    Values sources;       /* the initializers that it is named after: one, or one for each expert */
    const Tensor *weight; /* [E, outputs, inputs] */
    const Tensor *bias;   /* [E, outputs], or NULL */
} Stack;

typedef struct Experts {
    Stack fc1, fc2; /* fc1 has a gate's and up's outputs interleaved */
    Activation activation;
    Values weights; /* all that they are made of, but for biases */
    Nodes products; /* the graph's MatMuls with those */
} Experts;

static inline int64_t expert_count(const Experts *experts)
{
    return experts->fc2.weight->dims[0];
}

static inline int64_t hidden_size(const Experts *experts)
{
    return experts->fc2.weight->dims[1];
}

typedef struct Mixture {
    Experts experts;
    /* The n tokens may lie on several axes. */
    Value *x;       /* [n, hidden size] */
    Value *choices; /* [n, k] */
    Value *shares;  /* [n, k], or NULL for 1 */
    int64_t k;
    Op squash;         /* a Sigmoid or Softmax that the shares still need, or OP_UNKNOWN */
    bool scales_input; /* the shares multiply x instead, as in Llama 4 */
    Value *addend;     /* that the graph adds in among the experts, or NULL */
} Mixture;

/* Whether rw->root gives the result of a mixture in one spelling. Each declines where it finds
 * experts that a Mixture cannot express. */
typedef bool ReadMixture(Rewriter *rw, Mixture *mixture);
ReadMixture read_rows_mixture, read_summed_mixture, read_batched_mixture;
/* Whether it is the last MatMul of experts that get rows. The mixture has a token for each row. */
ReadMixture read_rows_experts;

/* emit.c: replaces rw->root. */
void replace_by_moe(Rewriter *rw, Mixture mixture);

/* routing.c */

/* MoE takes a token's shares as a softmax over k distinct experts. */
bool is_routing_expressible(const Mixture *mixture);
bool sums_to_one(Value *shares);
/* [n, E]. The softmax of a token's k largest is its shares, divided by their sum. `choices` and
 * `shares` are the mixture's, with the tokens on one axis. */
Value *emit_router_logits(Rewriter *rw, const Mixture *mixture, Value *choices, Value *shares);
