/* Which values hold only zeros and ones. Multiplying by such a value selects, and does not scale.
 */
#pragma once

#include "attention/decoder.h"
#include "passes/dtype/constants.h"

/* Whether the graph proves it, or the value comes from an integer attention mask. `extremes` is by
 * value id. */
bool holds_zeros_and_ones(const Decoder *decoder, const Extremes *extremes, const Value *value);

/* The same, but any input is also taken for a mask where the graph inverts it, as in `1 - x`. */
bool passes_for_mask(const Decoder *decoder, const Extremes *extremes, const Value *value);
