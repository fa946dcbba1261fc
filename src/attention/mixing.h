/* GroupQueryAttention gives padded tokens other results than the export did. That does no harm as
 * long as each token is treated by itself, or padding is masked before tokens are mixed. A
 * convolution, a recurrent state or a mean that takes no mask would carry it into real tokens. */
#pragma once

#include "attention/decoder.h"

/* By node id: a node that may mix what this one gives for padding into real tokens, or NULL. It is
 * set for the attentions and what follows them. The decoder must have a mask, and the model must be
 * typed by assume_calling_convention(). */
const Node *const *find_mixers(const Decoder *decoder, Arena *arena);
