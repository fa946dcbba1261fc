/* Shape arithmetic: the elements of short integer vectors, as symbolic sizes. If x is
 * [batch, new, 4096], then Concat(Shape(x)[0:2], [32, 128]) has the elements {batch, new, 32, 128},
 * and that tells the shape of a Reshape that reads it. */
#pragma once

#include "shapes/call.h"

/* Fills in the `count` elements of a node's first result. Those that cannot be told are unknown.
 * False if none can. */
bool result_elements(const Node *node, Dtype dtype, int count, Dim *elements);
