/* Which decoder layer each node belongs to. A layer is an attention, what leads to it alone, and
 * what follows until the next. */
#pragma once

#include "attention/find.h"

/* By node id. Nodes before the first layer, or shared by all, get -1. */
int *number_layers(const Model *model, Attentions attentions, Arena *arena);
