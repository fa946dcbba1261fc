/* Masks that an attention without a KV cache can do without, or say by an attribute. As in mask.h,
 * they are run on probes. */
#pragma once

#include "attention/decoder.h"

typedef enum PlainMask {
    NOT_PLAIN,
    HIDES_NOTHING,
    HIDES_LATER_TOKENS, /* and nothing else */
} PlainMask;

/* `verdicts` remembers them, since layers mostly share their mask. The decoder must come from
 * visit_decoder(). */
PlainMask classify_plain_mask(const Decoder *decoder, const Attention *attention, int64_t heads,
                              Map *verdicts);
