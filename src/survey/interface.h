/* Finds how a model is called; see ir/interface.h. */
#pragma once

#include "ir/ir.h"

/* Sets model->interface from the graph alone. The model must be typed, and is typed again with what
 * was found. */
void find_interface(Model *model);
