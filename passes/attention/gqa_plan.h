/* The gqa pass plans every layer before it changes any. */
#pragma once

#include "attention/layer.h"
#include "attention/rope.h"
#include "engine/build.h"

typedef struct GqaPlan {
    Layer layer;
    QkvSource query, key, value;
    int64_t window;           /* 0 for none */
    const RopeTables *tables; /* NULL unless GroupQueryAttention rotates */
} GqaPlan;

/* Replaces the planned layer. The model must be typed by assume_calling_convention(). */
Node *emit_gqa_plan(Rewriter *rw, const Decoder *decoder, const GqaPlan *plan);
