/* Some exporters declare a cache's head count and head size as symbols. A symbol is only a name,
 * even if it reads "16", but the node that extends the cache runs with just one size. */
#pragma once

#include "ir/ir.h"

/* Sets those sizes in the types of the cache inputs, from the types of the new keys and values.
 * The declarations stay. Returns whether any size is new; then the model needs typing again. */
bool learn_cache_sizes(Values caches);
