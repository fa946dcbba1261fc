/* What can be done about a node that the target cannot run: lower it to simpler operators, or run
 * it in f32 between Casts. passes/lower does both. Earlier passes ask here, so that they do not
 * avoid a node that the result will not hold anyway. */
#pragma once

#include "target/support.h"

/* The groups of operators that share a lowering. */
typedef enum LoweringKind {
    NO_LOWERING,
    LOWER_GQA,
    LOWER_ATTENTION,
    LOWER_MHA,
    LOWER_MS_ATTENTION,
    LOWER_EMBED_LAYER_NORM,
    LOWER_POSITION_BIAS,
    LOWER_ROPE,
    LOWER_TENSOR_SCATTER,
    LOWER_SKIP_NORM,
    LOWER_NORM,
    LOWER_ACTIVATION,
    LOWER_FUSED_MATMUL,
    LOWER_QUANTIZED_WEIGHT, /* MatMuls and Gathers of quantized weights */
    LOWER_MS_QUANTIZER,     /* com.microsoft QuantizeLinear and DequantizeLinear */
    LOWER_MOE,
    LOWER_CAUSAL_CONV,
    LOWER_LINEAR_ATTENTION,
    LOWER_GATED_NORM,
    LOWER_OWN_OPERATOR,
    LOWERING_KIND_COUNT,
} LoweringKind;

LoweringKind lowering_kind(const Node *node);

static inline bool is_lowerable(const Node *node)
{
    return lowering_kind(node) != NO_LOWERING;
}

/* The first release that could run a node in `dtype`, if only by falling back to the CPU. */
Version runs_retyped_since(Judge *judge, const Node *node, Dtype dtype);

/* Whether a node is in f16 or bf16, does not run so on `release`, and is best run in f32. */
bool falls_back_to_f32(Judge *judge, const Node *node, Version release);
