/* What each input of a decoder is for, found from where its elements go and never from its name. */
#pragma once

#include "attention/find.h"

typedef struct Decoder {
    Flow flow;
    Attentions attentions;
    Value *tokens;    /* ids or embeddings; NULL if nothing like them was found */
    Value *mask;      /* [batch, total], nonzero for real tokens; or NULL */
    Value *positions; /* [batch, new], used only for rotations and masks; or NULL */
    Values caches;
    Dim sizes[ROLE_COUNT]; /* set by assume_calling_convention() */
} Decoder;

Decoder find_decoder(const Model *model, Arena *arena);

/* Types the model on no assumption but this: in a decoder with a cache, an input's axis that is
 * named like the tokens' batch axis has its size; and so for their sequence axis and the other ids,
 * masks excepted. A cache has the head count and head size of what is appended to it. */
void infer_shapes(Model *model);

/* Types the model as a generation loop calls it: one batch size, caches of one length, and a mask
 * that covers them and the new tokens. Such types may guide only rewrites that make the same
 * assumption; call infer_shapes() afterwards. Needs decoder->tokens. */
void assume_calling_convention(Model *model, Decoder *decoder);

static inline Dim total_length(const Decoder *decoder)
{
    return dim_add(decoder->sizes[ROLE_PAST], decoder->sizes[ROLE_SEQUENCE]);
}

/* Whether a value depends on more than sizes, the mask and the positions. */
bool is_activation(const Decoder *decoder, const Value *value);

/* The wanted sizes, or the model's own where it fixes them. */
void choose_sizes(const Decoder *decoder, int64_t batch, int64_t sequence, int64_t past,
                  int64_t sizes[ROLE_COUNT]);
