/* Small tools for all device code. */
#pragma once

extern "C" {
#include "cuda/plan.h"
}

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

/* sm_90a has TMA, thread block clusters, wgmma and programmatic dependent launch. Every other GPU
 * runs the code for compute_80. */
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER 1
#else
#define HOPPER 0
#endif

constexpr unsigned ALL_LANES = ~0U;

/* T is half or nv_bfloat16. A Pair is two of them in one 32-bit register. */
template <class T> constexpr bool is_f16 = std::is_same_v<T, half>;
template <class T> using Pair = std::conditional_t<is_f16<T>, half2, nv_bfloat162>;

constexpr int CHUNK_ELEMENTS = CHUNK_BYTES / ELEMENT_BYTES;

struct alignas(CHUNK_BYTES) Chunk {
    uint32_t pairs[CHUNK_ELEMENTS / 2];
};

template <class To, class From> DEVICE To bit_cast(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> DEVICE float2 pair_to_floats(uint32_t pair)
{
    if constexpr (is_f16<T>)
        return __half22float2(bit_cast<half2>(pair));
    else
        return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

template <class T> DEVICE uint32_t floats_to_pair(float first, float second)
{
    if constexpr (is_f16<T>)
        return bit_cast<uint32_t>(__floats2half2_rn(first, second));
    else
        return bit_cast<uint32_t>(__floats2bfloat162_rn(first, second));
}

/* Over each group of so many consecutive lanes, all of which get the same bits. */
template <int LANE_COUNT> DEVICE float sum_over_lanes(float value)
{
    UNROLLED
    for (int distance = LANE_COUNT / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* Returns `value`, through a shuffle that the compiler cannot see through. It would otherwise save
 * a register by recomputing the value in every iteration of the main loop. */
DEVICE int keep_in_register(int value)
{
    return __shfl_sync(ALL_LANES, value, threadIdx.x % WARP_SIZE);
}

/* Lane 0's value, which tells the compiler that it is the same in the whole warp. */
template <class T> DEVICE T warp_uniform(T value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

/* A 1 that the compiler cannot fold. Blocks are always one-dimensional. */
DEVICE uint32_t opaque_one()
{
    return blockDim.y;
}

/* The block's shared memory: first the pipeline's stages, then the epilogue's accumulators. */
extern __shared__ __align__(SWIZZLE_BYTES)
char shared[];

/* `address` is in the shared state space. */
template <class T> DEVICE T load_shared(uint32_t address)
{
    return *static_cast<const T *>(__cvta_shared_to_generic(address));
}

/* The byte offset of a row's 16-byte chunk under the 128-byte swizzle of TMA and wgmma. The same
 * chunk of eight consecutive rows falls into different banks. */
DEVICE int swizzled(int row, int chunk)
{
    return row * ROW_BYTES + (chunk ^ row % SWIZZLE_ROWS) * CHUNK_BYTES;
}

/* Starts to copy `bytes` to a shared address, and fills the rest of the chunk with zeros. */
DEVICE void copy_chunk_async(uint32_t address, const char *source, int bytes)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(bytes)
                 : "memory");
}
