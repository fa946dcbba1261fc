/* The CUDA kernels, as C sees them. Nothing here allocates or waits, so all of it can be captured
 * in a graph. A result is NULL or CUDA's message. */
#pragma once

#include "cuda/plan.h"

/* Of the current device. */
const char *cuda_chip(Chip *chip);

/* `scratch` has the two sizes of the plan's footprint, and is aligned to 16 bytes. */
const char *cuda_multiply(const Product *product, Plan plan, Chip chip, void *scratch,
                          void *stream);
