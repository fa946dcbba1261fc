/* What a decoder does about padding, found by running parts of it on padded probes. The model must
 * be typed by assume_calling_convention(). */
#pragma once

#include "attention/decoder.h"

/* Whether real tokens see themselves and no padding, under a mask that ends with the new tokens. */
bool hides_padding(const Decoder *decoder, const Attention *attention);

/* Whether a value of shape [batch, ..., new, ...] is `truth` (nonzero, or zero) for all padding. */
bool marks_padding(const Decoder *decoder, Value *value, bool truth);

/* Whether a GroupQueryAttention, or a scatter into a cache, takes the mask for a count: each row's
 * new tokens go at the end of as many slots as the mask has ones. */
bool counts_mask(const Decoder *decoder, const Node *update);

/* How a caller says which of the new tokens are real. */
typedef enum MaskConvention {
    MASK_UNKNOWN,
    MASK_ABSENT, /* all are */
    MASK_ENDS_WITH_NEW_TOKENS,
    MASK_COUNTS_TOKENS, /* it may have any width, and padding is on the right of the first call */
} MaskConvention;

/* The convention that the attentions follow, unless they count the mask. */
MaskConvention convention_of_masks(const Decoder *decoder);
