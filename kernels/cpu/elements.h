/* Elements of f32, f16 or bf16 tensors, as floats. */
#pragma once

#include "abi/dtype.h"
#include "abi/half.h"
#include "cpu/vectors.h"
#include "min_max.h"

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

/* A vector from `index` on, of which only `count` elements need exist. The others are zeros. */
INLINE Floats load_elements(Dtype dtype, const void *elements, int64_t index, int64_t count)
{
    Floats vector = {0};
    if (dtype == F32 && count >= VECTOR_WIDTH)
        memcpy(&vector, (const float *)elements + index, sizeof vector);
    else
        for (int i = 0; i < MIN(count, VECTOR_WIDTH); i++)
            vector[i] = load_float(dtype, elements, index + i);
    return vector;
}

INLINE void store_elements(Dtype dtype, void *elements, int64_t index, int64_t count, Floats vector)
{
    if (dtype == F32 && count >= VECTOR_WIDTH)
        memcpy((float *)elements + index, &vector, sizeof vector);
    else
        for (int i = 0; i < MIN(count, VECTOR_WIDTH); i++)
            store_float(dtype, elements, index + i, vector[i]);
}
