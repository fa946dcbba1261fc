/* Small changes to all the weights of a model that is in f32. */
#pragma once

#include "ir/ir.h"

/* Rounds them to a 16-bit type, but for the tensors in `exact`, which is keyed by address. A mask's
 * fill that was saturated to such a type gets f32's lowest number back. Returns whether any
 * changed. */
bool round_weights(Model *model, Dtype precision, const Map *exact);

/* Multiplies each element by a random factor within 1 +- `amplitude`. That replaces the noise of an
 * earlier call, so 0 takes it off again. */
void set_noise(Model *model, double amplitude);
