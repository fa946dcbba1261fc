/* The two halves of an RMS norm, on chunks of eight 16-bit elements. */
#pragma once

#include "cuda/device.cuh"

template <class T> DEVICE float sum_of_squares(Chunk x)
{
    float sum = 0;
    UNROLLED
    for (uint32_t pair : x.pairs) {
        float2 both = pair_to_floats<T>(pair);
        sum += both.x * both.x + both.y * both.y;
    }
    return sum;
}

/* `squares` is of the whole row. */
DEVICE float inverse_rms(const Gemm &gemm, float squares)
{
    return rsqrtf(__fdividef(squares, float(gemm.k)) + gemm.epsilon);
}

template <class T> DEVICE Chunk normalized(Chunk x, Chunk gain, float inverse_rms)
{
    UNROLLED
    for (int i = 0; i < CHUNK_ELEMENTS / 2; i++) {
        float2 a = pair_to_floats<T>(x.pairs[i]), b = pair_to_floats<T>(gain.pairs[i]);
        x.pairs[i] = floats_to_pair<T>(a.x * inverse_rms * b.x, a.y * inverse_rms * b.y);
    }
    return x;
}
