/* Works out the sizes that a model declares as dynamic, and yet accepts only one value of: the
 * channels of an image, or the height and width that fit a table of positions. */
#pragma once

#include "verify/plan.h"

/* Adds them to plan->sizes. `length` is what the other free axes will be. The model is left typed
 * as it was. */
void solve_sizes(Model *model, CallPlan *plan, int64_t length, Arena *arena);
