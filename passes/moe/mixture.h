/* A mixture of experts, apart from how the graph spells it. With n tokens, E experts of width I,
 * and k of them for each token:
 *
 *     y[t] = sum over j < k of  shares[t, j] * expert(choices[t, j], x[t])
 *     expert(e, x) = down[e] @ swiglu(gate[e] @ x, up[e] @ x) */
#pragma once

#include "engine/build.h"

/* One linear layer of every expert. */
typedef struct Stack {
    const Node *product;  /* its MatMul */
    Value *source;        /* the initializer that it comes from */
    const Tensor *weight; /* [E, outputs, inputs] */
    const Tensor *bias;   /* [E, outputs], or NULL */
} Stack;

/* The outputs first, first + step, and so on. Gate and up may be parts of one stack. */
typedef struct Part {
    Stack stack;
    int64_t first, step, count;
} Part;

/* g * sigmoid(alpha * g) * (clip(up, -limit, limit) + beta), where g = min(gate, limit) */
typedef struct SwiGlu {
    double alpha, beta, limit; /* the limit may be infinite */
} SwiGlu;

typedef struct Mixture {
    /* The n tokens may lie on several axes. */
    Value *x;                /* [n, hidden size] */
    Value *choices, *shares; /* [n, k] */
    int64_t k;
    Part gate, up;
    Stack down;
    SwiGlu swiglu;
} Mixture;

/* gathered.c: whether rw->root is the sum of a mixture whose tokens each gather their experts'
 * weights. Declines where it has such experts that the Mixture cannot express. */
bool read_gathered_mixture(Rewriter *rw, Mixture *mixture);

/* routing.c */

/* The operator takes a token's shares as a softmax over k distinct experts. Declines otherwise. */
bool is_routing_expressible(Rewriter *rw, const Mixture *mixture);
/* [n, E], once the tokens lie on one axis. Their softmax is each token's shares, divided by their
 * sum, and 0 for other experts. */
Value *emit_router_logits(Rewriter *rw, const Mixture *mixture);
