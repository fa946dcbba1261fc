/* Each lowering replaces rw->root by simpler nodes, which may be lowered in turn. It returns NULL,
 * or else changes nothing and says what it cannot express. */
#pragma once

#include "engine/build.h"
#include "shapes/infer.h"
#include "target/support.h"

typedef const char *Lowering(Rewriter *rw);

Lowering lower_gqa, lower_attention, lower_mha, lower_ms_attention, lower_embed_layer_norm,
    lower_position_bias, lower_rope, lower_scatter, lower_skip_norm, lower_norm, lower_activation,
    lower_fused_matmul, lower_quantized, lower_quantizer, lower_own_operator, lower_moe,
    lower_causal_conv, lower_linear_attention, lower_gated_norm;

/* The opset that lowering the node would need or be better for, or 0. */
int64_t opset_for_lowering(const Target *target, const Node *node);

/* An RMS norm over the last axis, as the opset spells it. */
Value *emit_rms_norm(Rewriter *rw, Value *x, Value *scale, float epsilon);

/* The cache with `update` written along `axis`, at the indices `slots`: [batch or 1, new]. */
Value *emit_scatter(Rewriter *rw, Value *cache, Value *update, Value *slots, int axis);
