/* The recipe for a quantized weight in the layout of abi/panel.h. */
#pragma once

#include "abi/panel.h"
#include "weights/family.h"

enum { PACKED_PARTS = 3 }; /* CODES, SCALES and ZERO_POINTS */

/* A weight [N, K] as ONNX Runtime's operators hold it. See quant/quantize.h. */
typedef struct Packed {
    const Format *format; /* of the panels, whose codes may be wider than `bits` */
    const Tensor *parts[PACKED_PARTS];
    int64_t n, k, block_size;
    int bits;
    float global_scale; /* of the FP4 formats */
    Dtype dtype;        /* of the activations, and of an integer format's scales */
} Packed;

/* The same values as panels, or NULL if the parts do not have the types and sizes of such a weight.
 * A block is a power of two from 16 on; larger ones than a panel repeat their scales. */
const Tensor *tensor_panels(Arena *arena, const Packed *weight);

static inline int panel_block(const Packed *weight)
{
    return weight->format->block ? weight->format->block : (int)MIN(weight->block_size, PANEL);
}
