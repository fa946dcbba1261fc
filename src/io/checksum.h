#pragma once

#include "ir/ir.h"

/* Of the bytes of every tensor in the model's files, in any order. Names, the graph, and where the
 * tensors are stored make no difference. */
MUST_CHECK bool checksum_weights(const Model *model, uint64_t *checksum, Error *err);
