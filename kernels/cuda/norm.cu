/* The RMS norm in front of a GEMM that has too many rows to do its own. A block takes one row. */
#include "cuda/grid.cuh"
#include "cuda/norm.cuh"
#include "cuda/params.cuh"

constexpr int THREADS = 256, WARPS = THREADS / WARP_SIZE;
/* So many of a thread's chunks stay in registers; any further ones are read twice. */
constexpr int KEPT = 2;

struct NormParams {
    Gemm gemm;
    char *result;
};

/* With zeros beyond the row's end. The row may lie at any address. */
template <class T> DEVICE Chunk load_chunk(const T *row, int first, int size)
{
    if (first + CHUNK_ELEMENTS <= size && (uintptr_t)row % CHUNK_BYTES == 0)
        return *reinterpret_cast<const Chunk *>(row + first);
    T elements[CHUNK_ELEMENTS];
    UNROLLED
    for (int i = 0; i < CHUNK_ELEMENTS; i++)
        elements[i] = first + i < size ? row[first + i] : T(0.0F);
    Chunk chunk;
    memcpy(&chunk, elements, sizeof chunk);
    return chunk;
}

template <class T>
static __global__ void __launch_bounds__(THREADS)
    rms_norm(const __grid_constant__ NormParams params)
{
    constexpr int STRIDE = THREADS * CHUNK_ELEMENTS;
    __shared__ float squares_of_warps[WARPS];
    const Gemm &gemm = params.gemm;
    const T *x = static_cast<const T *>(gemm.x) + int64_t{blockIdx.x} * gemm.k;
    const T *gain = static_cast<const T *>(gemm.gain);
    const int first = threadIdx.x * CHUNK_ELEMENTS;
    let_next_kernel_start();
    for (int i = first; i < gemm.k; i += STRIDE)
        prefetch_to_l2(gain + i);
    wait_for_previous_kernel();

    Chunk kept[KEPT], gains[KEPT];
    UNROLLED
    for (int i = 0; i < KEPT; i++) {
        kept[i] = load_chunk(x, first + i * STRIDE, gemm.k);
        gains[i] = load_chunk(gain, first + i * STRIDE, gemm.k);
    }
    float squares = 0;
    for (int i = first + KEPT * STRIDE; i < gemm.k; i += STRIDE)
        squares += sum_of_squares<T>(load_chunk(x, i, gemm.k));
    UNROLLED
    for (Chunk chunk : kept)
        squares += sum_of_squares<T>(chunk);
    squares_of_warps[threadIdx.x / WARP_SIZE] = sum_over_lanes<WARP_SIZE>(squares);
    __syncthreads();
    float factor = inverse_rms(gemm, sum_over_lanes<WARPS>(squares_of_warps[threadIdx.x % WARPS]));

    int chunks = (gemm.k + CHUNK_ELEMENTS - 1) / CHUNK_ELEMENTS;
    Chunk *result = reinterpret_cast<Chunk *>(params.result) + int64_t{blockIdx.x} * chunks;
    UNROLLED
    for (int i = 0; i < KEPT; i++)
        if (first + i * STRIDE < gemm.k)
            result[threadIdx.x + i * THREADS] = normalized<T>(kept[i], gains[i], factor);
    for (int i = first + KEPT * STRIDE; i < gemm.k; i += STRIDE)
        result[i / CHUNK_ELEMENTS] =
            normalized<T>(load_chunk(x, i, gemm.k), load_chunk(gain, i, gemm.k), factor);
}

const char *launch_norm(const Gemm &gemm, char *result, bool overlaps, Gpu gpu, void *stream)
{
    Grid grid = {dim3(gemm.m), THREADS};
    grid.overlaps = overlaps;
    return launch(gemm.dtype == F16 ? rms_norm<half> : rms_norm<nv_bfloat16>,
                  NormParams{gemm, result}, grid, gpu, stream);
}
