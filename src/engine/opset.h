/* Raising a model's opset. */
#pragma once

#include "engine/rewriter.h"

/* Upgrades every node whose operator changed on the way, and the IR version with it. Fails, naming
 * the node, where it cannot. The model must be typed, at opset 11 or later. */
MUST_CHECK bool raise_opset(Rewriter *rw, int64_t opset);
