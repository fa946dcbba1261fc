#pragma once

#include "attention/find.h"
#include "engine/rewriter.h"

/* A fused operator would compute both MatMuls in `dtype`. Declines if the user has ruled that out.
 */
bool may_absorb(Rewriter *rw, const Attention *attention, Dtype dtype);
