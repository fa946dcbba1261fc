/* Which values hold only zeros and ones, and so select what they multiply without scaling it. */
#pragma once

#include "attention/decoder.h"
#include "passes/dtype/constants.h"

/* Whether the graph shows it, or they come from an integer mask. `extremes` is by value id. */
bool holds_flags(const Decoder *decoder, const Extremes *extremes, const Value *value);

/* The same, but an input is also taken for flags where it is inverted, as in `1 - mask`. */
bool passes_for_mask(const Decoder *decoder, const Extremes *extremes, const Value *value);
