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
    Error why_rope_stays;     /* if there is a RoPE all the same */
    struct GqaPlan *owner;    /* the earlier layer whose KV cache this one reads, or NULL */
} GqaPlan;

/* A GroupQueryAttention that was lowered has kept its way of storing tokens, and its assumptions.
 */
static inline bool was_lowered(const GqaPlan *plan)
{
    return plan->layer.keys.room;
}

/* What the layers of one model share while they are replaced. */
typedef struct GqaEmitter {
    Rewriter *rw;
    const Decoder *decoder; /* from visit_decoder() */
    MaskChecker *masks;
    Map tables; /* the initializers made so far, by tensor */
} GqaEmitter;

/* Replaces the planned layer. One that shares a cache must come before the cache's owner. */
Node *emit_gqa_plan(GqaEmitter *emitter, const GqaPlan *plan);

/* What fuse_gqa() leaves in rw->state for support_left_padding(), if that has work to do. */
typedef struct PendingPadding {
    Nodes gqas;       /* the new ones, which take only right padding so far */
    Padding restored; /* what the model takes once they are served */
} PendingPadding;
