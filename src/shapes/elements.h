/* Shape arithmetic: the elements of short integer vectors, as symbolic sizes. */
#pragma once

#include "shapes/call.h"

/* Fills in the `count` elements of a node's first result. Those that cannot be told are unknown.
 * False if none can. */
bool result_elements(const Node *node, Dtype dtype, int count, Dim *elements);
