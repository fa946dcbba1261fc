/* Which projections may overflow f16 though every weight fits, as those of T5 do.
 *
 * Two signs show that a model has huge activations. One is a large estimated peak: a norm's result
 * has a known magnitude, and the weights tell how much the next layers amplify it. The other is a
 * large embedding, which the blocks were trained to outweigh. Neither tells in which block the
 * overflow arises, so the last projection of every feed-forward block is suspect. */
#pragma once

#include "passes/dtype/constants.h"

/* By node id: whether it is such a projection. `nodes` is in order, and `extremes` is by value id.
 */
const bool *find_amplifiers(Rewriter *rw, Nodes nodes, const Extremes *extremes);
