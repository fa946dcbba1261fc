/* The gqa pass plans every layer before it changes any. */
#pragma once

#include "attention/layer.h"
#include "attention/mask.h"
#include "attention/rope.h"
#include "engine/build.h"

typedef struct GqaPlan {
    Layer layer;
    QkvSource query, key, value;
    int64_t window;           /* 0 for none */
    const RopeTables *tables; /* NULL unless GroupQueryAttention applies RoPE */
} GqaPlan;

/* What the layers of one model share while they are replaced. */
typedef struct GqaEmitter {
    Rewriter *rw;
    const Decoder *decoder; /* from visit_decoder() */
    MaskChecker *masks;
    Map tables; /* the initializers made so far, by tensor */
} GqaEmitter;

/* Replaces the planned layer. */
Node *emit_gqa_plan(GqaEmitter *emitter, const GqaPlan *plan);

/* What fuse_gqa() leaves in rw->state for support_left_padding(), if that has work to do. */
typedef struct PendingPadding {
    Nodes gqas;       /* the new ones, which take only right padding so far */
    Padding restored; /* what the model takes once they are served */
} PendingPadding;
