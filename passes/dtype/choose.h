#pragma once

#include "engine/rewriter.h"

/* The type that each of the main graph's nodes is to compute in under --dtype, by node id; NO_DTYPE
 * for one that is kept. */
Dtype *choose_types(Rewriter *rw, Nodes nodes);
