/* How far two models may differ by rounding alone. */
#pragma once

#include "verify/verify.h"

/* Sets the tolerance, its reason, and whether it applies to the median token. */
void derive_tolerance(const Model *const models[2], Verification *verification, Arena *arena);
