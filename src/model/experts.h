/* What a MoE or QMoE node computes. With n tokens, E experts, and k of them for each token:
 *
 *     y[t] = sum over its k experts e of  share[t, e] * fc2[e] @ activation(fc1[e] @ x[t]) */
#pragma once

#include "ir/ir.h"

typedef enum ActivationKind {
    UNKNOWN_ACTIVATION,
    ACTIVATION_SWIGLU,
    ACTIVATION_GEGLU, /* with the tanh form of Gelu, as is the next */
    ACTIVATION_GELU,
    ACTIVATION_SILU,
    ACTIVATION_RELU,
    ACTIVATION_RELU2, /* squared */
} ActivationKind;

/* SwiGLU is g * sigmoid(alpha * g) * (clip(up, -limit, limit) + beta), where g = min(gate, limit).
 * The other kinds have the plain numbers. */
typedef struct Activation {
    ActivationKind kind;
    float alpha, beta, limit;
} Activation;

Activation plain_activation(ActivationKind kind);
bool activations_equal(Activation a, Activation b);
/* As in the attribute activation_type. */
const char *activation_name(ActivationKind kind);

/* Then fc1 has twice as many outputs, for the gate and for up. */
static inline bool is_gated(ActivationKind kind)
{
    return kind == ACTIVATION_SWIGLU || kind == ACTIVATION_GEGLU;
}

enum { MOE_X, MOE_LOGITS, MOE_ROUTER_WEIGHTS = 14 }; /* inputs; the last is QMoE's */
enum { FC1, FC2, FC3 };                              /* weights, as view_weight_at() counts them */
enum { SWIGLU_APART, SWIGLU_INTERLEAVED, SWIGLU_HALVES }; /* values of swiglu_fusion */

typedef struct MoeForm {
    Dtype dtype;
    Activation activation;
    int64_t experts, hidden_size, width; /* 0 if they are not known */
    int64_t k;
    bool has_sparse_mixer;
    bool has_other_layout; /* its gate and up are not interleaved in fc1 */

    int64_t bits;            /* 0 for float weights */
    int64_t block_size;      /* 0 for one scale in each row */
    bool rounds_activations; /* to int8, on the CPU */
    bool is_integer, has_zero_points, is_mxfp4;
} MoeForm;

/* The node must be typed, and may be opaque. */
MoeForm moe_form(const Node *node);

static inline bool is_moe(Op op)
{
    return op == OP_MoE || op == OP_QMoE;
}

/* Whether a QMoE has integer weights and no weights_prepacked. CUDA then takes them to be in a
 * layout of its own, and other providers do not. */
bool leaves_layout_open(const Node *node);
