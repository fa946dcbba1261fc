/* What each opset changed in ONNX's operators, and how a node keeps its meaning across that. */
#pragma once

#include "engine/rewriter.h"

enum { OLDEST_UPGRADED_FROM = 7, OLDEST_UPGRADED_TO = 11, NEWEST_UPGRADED_TO = 29 };

/* Rewrites rw->root, a node of the default domain written for opset `from`, for the model's opset.
 * Returns NULL, or why that cannot be done. */
const char *upgrade_node(Rewriter *rw, int64_t from);
