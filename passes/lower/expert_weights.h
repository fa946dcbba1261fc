/* One linear layer of a MoE or QMoE, spelt out. */
#pragma once

#include "engine/build.h"
#include "model/weight.h"
#include "quant/expert_fp4.h"

typedef struct ExpertLayer {
    WeightView view;
    int64_t block_size; /* for MatMulNBits */
    Fp4Experts fp4;
    double global_scale; /* of FP4 weights */
} ExpertLayer;

/* Weight `index` of rw->root, which must be [experts, outputs, inputs]. Returns NULL, or what
 * cannot be spelt out. */
const char *read_expert_layer(Rewriter *rw, int index, const int64_t sizes[3], ExpertLayer *layer);
/* `ids` has one expert for each row. */
Value *emit_expert_layer(Rewriter *rw, const ExpertLayer *layer, Value *rows, Value *ids);
