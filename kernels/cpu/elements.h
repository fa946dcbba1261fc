/* Single elements of activations, which need not be aligned. */
#pragma once

#include "abi/dtype.h"
#include "abi/half.h"

static inline float load_float(Dtype dtype, const void *elements, int64_t index)
{
    uint32_t bits = 0;
    if (dtype == F32) {
        memcpy(&bits, (const char *)elements + 4 * index, 4);
        return float_of_bits(bits);
    }
    memcpy(&bits, (const char *)elements + 2 * index, 2);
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
