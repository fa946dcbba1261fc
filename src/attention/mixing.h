/* Finds token mixers: nodes that let one token's activations affect another's.
 *
 * GroupQueryAttention gives padding tokens other results than the export did. That does no harm as
 * long as each token is treated by itself, or padding is masked before tokens are combined. A
 * convolution, a recurrent state or a mean that takes no mask would carry it into real tokens. */
#pragma once

#include "attention/decoder.h"

/* By node id: a later node that may carry this one's results for padding into real tokens, or NULL.
 * It is set for the attentions and what follows them. The decoder must have a mask, and come from
 * visit_decoder(). */
const Node *const *find_token_mixers(const Decoder *decoder, Arena *arena);
