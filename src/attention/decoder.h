/* What the recognition of attention works from: the model's Interface, its attentions, and what
 * each value depends on. It describes the graph as it was when it was made. */
#pragma once

#include "attention/find.h"
#include "model/states.h"
#include "model/typing.h"

typedef struct Decoder {
    const Interface *interface;
    Flow flow;
    Attentions attentions;
    /* Batch, new and past length, by Role. Only visit_decoder() sets them, so whatever reads them
     * cannot be used without the shapes of a generation loop. */
    const Dim *sizes;
} Decoder;

Decoder find_decoder(const Model *model, Arena *arena);

typedef bool DecoderVisitor(const Decoder *decoder, void *context);
/* Calls `visit` within with_generation_shapes(), and returns its result. If the model takes no
 * tokens, `visit` gets the usual shapes and no sizes. */
bool visit_decoder(Model *model, Arena *arena, DecoderVisitor *visit, void *context);

static inline Dim total_length(const Decoder *decoder)
{
    return dim_add(decoder->sizes[ROLE_PAST], decoder->sizes[ROLE_SEQUENCE]);
}

/* Whether its keys come from other inputs than the tokens, such as an encoder's states. */
bool is_cross_attention(const Decoder *decoder, const Attention *attention);

/* Whether a value depends on more than sizes, the mask and the positions. */
bool is_activation(const Decoder *decoder, const Value *value);
