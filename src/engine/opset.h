/* Raising a model's opset. */
#pragma once

#include "engine/rewriter.h"

/* Upgrades every node whose operator changed on the way, and the IR version with it. Fails, naming
 * the node, where it cannot. The model must be typed. Its local functions are inlined and go,
 * since their bodies are written for the old opset. */
MUST_CHECK bool raise_opset(Rewriter *rw, int64_t opset);

/* The IR version that came out with an opset. */
int64_t ir_version_for(int64_t opset);
