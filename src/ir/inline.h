/* Copies of a local function's body, for one call. */
#pragma once

#include "base/error.h"
#include "ir/ir.h"

/* Calls within calls go no deeper, which also ends a function that calls itself. */
enum { DEEPEST_CALL = 100, MOST_INLINED_NODES = 1 << 21 };

/* A graph of its own in the library, with the call's attributes and the inputs that it has. The
 * function must have a body. */
Graph *instantiate_call(const Node *call, Model *library);

/* Replaces each call that `is_wanted` by its function's body, and drops the functions that this
 * leaves uncalled. Adds the number of calls to *count. */
MUST_CHECK bool inline_calls(Model *model, bool (*is_wanted)(const Function *), size_t *count,
                             Error *err);
