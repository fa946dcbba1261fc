/* A pass that changes weights must see them as constants of the graph. */
#pragma once

#include "engine/rewriter.h"

/* Inlines local functions, and takes weights off the list of inputs where an old IR version had to
 * list them. Both may change the Interface, so it is found again. */
MUST_CHECK bool expose_weights(Rewriter *rw);
