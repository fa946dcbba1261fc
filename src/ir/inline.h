/* Copies of a local function's body, for one call. */
#pragma once

#include "base/error.h"
#include "ir/ir.h"

/* Calls within calls go no deeper, which also ends a function that calls itself. */
enum { DEEPEST_CALL = 100, MOST_INLINED_NODES = 1 << 21 };

/* A graph of its own in the library, with the call's attributes and the inputs that it has. The
 * function must have a body. */
Graph *instantiate_call(const Node *call, Model *library);

/* Asked of each node that has a local function of its name, even if a runtime has that operator. */
typedef bool WantsInlined(const Node *node, void *context);

/* Replaces the wanted nodes by their functions' bodies, and drops the functions that this leaves
 * uncalled. The new nodes have no types yet. */
MUST_CHECK bool inline_calls(Model *model, WantsInlined *is_wanted, void *context, Error *err);
