/* Raising a model's opset. */
#pragma once

#include "engine/rewriter.h"

/* The first opsets that have these. */
enum {
    OPSET_WITH_SLICE_INPUTS = 10,
    OPSET_WITH_FP8 = 19,
    OPSET_WITH_GELU = 20,
    OPSET_WITH_RMS_NORM = 23,
    OPSET_WITH_TENSOR_SCATTER = 24,
};

/* Before the standard had an RMS norm, ONNX Runtime had one of its own in the default domain. */
static inline Op rms_norm_op(const Rewriter *rw)
{
    return opset_of(rw) >= OPSET_WITH_RMS_NORM ? OP_RMSNormalization
                                               : OP_SimplifiedLayerNormalization;
}

/* Upgrades every node whose operator changed on the way, and the IR version with it. Fails, naming
 * the node, where it cannot. The model must be typed. Its local functions are inlined and go,
 * since their bodies are written for the old opset. */
MUST_CHECK bool raise_opset(Rewriter *rw, int64_t opset);

/* The IR version that came out with an opset. */
int64_t ir_version_for(int64_t opset);
