/* The recipe for a router's weight. */
#pragma once

#include "weights/tensor.h"

/* An f32 [N, K] as three bf16 terms that add up to it. See abi/panel.h. */
const Tensor *tensor_terms(Arena *arena, const Tensor *weight);
