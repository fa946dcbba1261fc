/* QuantizedGather, with a thread for each element. */
extern "C" {
#include "cuda/launch.h"
}

constexpr int THREADS = 256, MOST_BLOCKS = 1 << 16;

static __global__ void gather_rows(Gather gather)
{
    int64_t size = gather.count * gather.k, stride = int64_t{gridDim.x} * THREADS;
    for (int64_t at = int64_t{blockIdx.x} * THREADS + threadIdx.x; at < size; at += stride)
        gather.y[at] = gathered_element(&gather, at);
}

const char *cuda_launch_gather(const Gather *gather, void *stream)
{
    int64_t needed = divide_up(gather->count * gather->k, THREADS);
    int blocks = needed > MOST_BLOCKS ? MOST_BLOCKS : static_cast<int>(needed);
    auto queue = static_cast<cudaStream_t>(stream);
    gather_rows<<<blocks, THREADS, 0, queue>>>(*gather);
    cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
