/* How a model is called: what each input is for, which outputs come back as inputs, and where a
 * batch may be padded. survey/interface.h finds this from what the graph computes, never from
 * names. A pass that changes how the model is called updates it, and all others read it here. */
#pragma once

#include "base/map.h"

#include <stdbool.h>

typedef enum StateKind {
    KV_CACHE,        /* keys or values [batch, heads, past, size], or with more axes */
    OTHER_CACHE,     /* grows by a Concat in another layout, such as [batch, past, 2 * size] */
    RECURRENT_STATE, /* keeps its shape, like that of a convolution or a state-space layer */
} StateKind;

/* The axes of a KV cache. */
enum { KV_BATCH_AXIS, KV_HEADS_AXIS, KV_LENGTH_AXIS, KV_SIZE_AXIS, KV_RANK };

/* What one call of a decoder hands on to the next. */
typedef struct State {
    StateKind kind;
    struct Value *input;
    const struct Output *output; /* NULL for a KV cache that does not come back */
} State;

/* How the caller says which tokens are padding. */
typedef enum Padding {
    PADDING_UNKNOWN,
    /* Nothing says so, and all tokens are real. */
    PADDING_NONE,
    /* The mask has a column for each past and each new token, and 0 marks padding. */
    PADDING_ANYWHERE,
    /* The mask is only counted, as for GroupQueryAttention's seqlens_k. So it may have any width,
     * and a row's real tokens must come first. */
    PADDING_ON_THE_RIGHT,
} Padding;

/* What attention that this run has fused asks of a call, beyond where its padding is. */
typedef struct Demands {
    bool are_new; /* some attention was fused in this run; if not, the rest is zero */
    bool consecutive_positions, refuses_padding;
    /* A mask that is wider than `gapless_beyond` may have no padding between real tokens. */
    bool has_gap_limit;
    int64_t gapless_beyond;
    /* A merged decoder's flag, or NULL. Where it is false the past counts as empty. */
    struct Value *has_past;
} Demands;

/* All of it is empty for a model without attention or states. */
typedef struct Interface {
    struct Value *tokens;    /* ids [batch, new] or embeddings; or NULL */
    struct Value *mask;      /* [batch, total], nonzero for real tokens; or NULL */
    struct Value *positions; /* [batch, new], used only for RoPE and masks; or NULL */
    VEC(struct Value *) ids; /* all integer inputs that no attention mask is made of */
    VEC(State *) states;
    VEC(const State *) kv_caches; /* those of the states */
    Map state_by_input;
    Padding padding;
    Demands demands;
} Interface;
