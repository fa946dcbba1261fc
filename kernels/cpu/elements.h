/* Single elements of f32, f16 or bf16 tensors, as floats. */
#pragma once

#include "abi/dtype.h"
#include "abi/half.h"

/* `elements` need not be aligned. */
static inline float load_float(Dtype dtype, const void *elements, int64_t index)
{
    uint32_t bits = 0;
    if (dtype == F32) {
        memcpy(&bits, (const char *)elements + index * (int)sizeof(float), sizeof(float));
        return float_of_bits(bits);
    }
    memcpy(&bits, (const char *)elements + index * (int)sizeof(uint16_t), sizeof(uint16_t));
    return dtype == F16 ? f16_to_float((uint16_t)bits) : bf16_to_float((uint16_t)bits);
}

static inline void store_float(Dtype dtype, void *elements, int64_t index, float value)
{
    if (dtype == F32)
        ((float *)elements)[index] = value;
    else
        ((uint16_t *)elements)[index] =
            dtype == F16 ? f16_from_float(value) : bf16_from_float(value);
}
