/* The inverse of repack.h: the recipe for a weight's panels in the layouts of ONNX Runtime's
 * operators. No weight changes its value. */
#pragma once

#include "quant/dequantize.h"
#include "weights/family.h"

/* Those operators have only 4 and 8. */
static inline int runtime_bits(const Format *format)
{
    return format->bits <= 4 ? 4 : 8;
}

/* Its members are those of quant/quantize.h, with an integer format's scales in `dtype`. NULL if
 * the tensor is no such panels. */
const Family *parts_of_panels(Arena *arena, const Tensor *panels, PanelForm form, Dtype dtype);
