/* What a decoder does about padding, found by running parts of it on padded probes. The decoder
 * must come from visit_decoder(). */
#pragma once

#include "attention/decoder.h"

/* Whether real tokens see themselves and no padding, under a mask that ends with the new tokens. */
bool hides_padding(const Decoder *decoder, const Attention *attention);

/* Whether a value of shape [batch, ..., new, ...] is `truth` (nonzero, or zero) for all padding. */
bool marks_padding(const Decoder *decoder, Value *value, bool truth);

/* Whether a GroupQueryAttention, or a scatter into a cache, takes the mask for a count: each row's
 * new tokens go at the end of as many slots as the mask has ones. */
bool counts_mask(const Decoder *decoder, const Node *update);
/* The same for the node that gives a KV cache's output. */
bool cache_counts_mask(const Decoder *decoder, const State *cache);

/* Where the caller may put padding. */
Padding probe_padding(const Decoder *decoder);

/* Whether a scatter writes every head's new tokens where GroupQueryAttention would. */
bool writes_after_real_tokens(const Decoder *decoder, const Node *scatter);
