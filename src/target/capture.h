/* Whether CUDA can capture a call as a graph, and replay it on other values. */
#pragma once

#include "target/table.h"

/* Sizes are worked out on the host and all else on the device. Nothing may be copied between the
 * two. ONNX Runtime refuses most such models, but replays a NonZero with its first result's size.
 */
bool can_be_captured(const Model *model, const Provider *provider, Arena *arena);
