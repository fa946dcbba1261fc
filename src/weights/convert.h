/* Floats of one type as another. */
#pragma once

#include "weights/tensor.h"

/* Between f32 and f32, f16 or bf16. */
void widen(float *out, const void *in, Dtype dtype, size_t count);
void narrow(void *out, Dtype dtype, const float *in, size_t count);

/* The largest finite value of a float type. */
double largest_float(Dtype dtype);

/* Whether a number is what a mask's stand-in for minus infinity becomes in some float type: the
 * lowest that the type holds, or in f16 half of that. */
bool is_mask_fill(double x);

/* A recipe that fails, naming the weight, if a finite element does not fit. */
const Tensor *tensor_convert(Arena *arena, const Tensor *tensor, Dtype dtype, const char *name);
/* The same, but finite elements beyond `limit`, on either side, become that. */
const Tensor *tensor_saturate(Arena *arena, const Tensor *tensor, Dtype dtype, const char *name,
                              float limit);
