/* The host side of a call: fills in the KernelParams, selects a kernel and launches it. */
extern "C" {
#include "cuda/launch.h"
}

#include "cuda/epilogue.cuh"

#include <climits>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        cudaError_t status = (call);                                                               \
        if (status != cudaSuccess)                                                                 \
            return cudaGetErrorString(status);                                                     \
    } while (0)

const char *cuda_query_gpu(Gpu *gpu)
{
    constexpr int HOPPER_PTX_VERSION = 90;
    int device;
    TRY(cudaGetDevice(&device));
    TRY(cudaDeviceGetAttribute(&gpu->sm_count, cudaDevAttrMultiProcessorCount, device));
    TRY(cudaDeviceGetAttribute(&gpu->max_shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                               device));
    /* Any kernel tells which of the two builds the driver has chosen for this device. */
    cudaFuncAttributes loaded;
    TRY(cudaFuncGetAttributes(&loaded, reduce_partials<float>));
    gpu->is_hopper = loaded.ptxVersion == HOPPER_PTX_VERSION;
    return nullptr;
}

/* The driver's function is looked up through the runtime, so that the library also loads on a
 * machine without a driver. */
static const char *encode_tensor_map(GlobalMatrix &matrix)
{
    constexpr unsigned CUDA_12_0 = 12000, RANK = 2;
    void *encode;
    TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, CUDA_12_0,
                                         cudaEnableDefault));
    const cuuint64_t sizes[RANK] = {cuuint64_t(matrix.columns), cuuint64_t(matrix.rows)};
    const cuuint64_t pitch = matrix.pitch;
    const cuuint32_t box[RANK] = {PANEL, cuuint32_t(matrix.box_rows)};
    const cuuint32_t element_strides[RANK] = {1, 1};
    CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
        &matrix.tensor_map, CU_TENSOR_MAP_DATA_TYPE_UINT16, RANK, const_cast<char *>(matrix.data),
        sizes, &pitch, box, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? nullptr : "the CUDA driver could not create a TMA tensor map";
}

/* A [rows, K] operand whose rows are padded to 16 bytes. */
static GlobalMatrix padded_matrix(const void *data, int64_t rows, int k, int box_rows)
{
    GlobalMatrix matrix = {};
    matrix.data = static_cast<const char *>(data);
    matrix.rows = rows;
    matrix.pitch = padded_row_bytes(k);
    matrix.columns = k;
    matrix.box_rows = box_rows;
    return matrix;
}

/* Fills in the rest of `params` from its gemm, plan and footprint. An x with unaligned rows is
 * first copied to the scratch memory. */
static const char *prepare_operands(KernelParams &params, Gpu gpu, char *scratch,
                                    cudaStream_t stream)
{
    const Gemm &gemm = params.gemm;
    const Footprint &footprint = params.footprint;
    const void *x = gemm.x;
    if (footprint.x_scratch_bytes) {
        int64_t row_bytes = int64_t{gemm.k} * ELEMENT_BYTES;
        TRY(cudaMemcpy2DAsync(scratch, padded_row_bytes(gemm.k), x, row_bytes, row_bytes, gemm.m,
                              cudaMemcpyDeviceToDevice, stream));
        x = scratch;
    }
    if (footprint.partials_bytes)
        params.partials = reinterpret_cast<float *>(scratch + footprint.x_scratch_bytes);
    params.x = padded_matrix(x, gemm.m, gemm.k, footprint.x_panel_bytes / ROW_BYTES);
    if (gemm.is_router)
        params.terms =
            padded_matrix(gemm.weight, int64_t{ROUTER_TERMS} * gemm.n, gemm.k, params.plan.tile_n);
    else
        params.strip = gemm_strip_layout(&gemm);

    if (!gpu.is_hopper)
        return nullptr;
    const char *error = gemm.is_router ? encode_tensor_map(params.terms) : nullptr;
    return error ? error : encode_tensor_map(params.x);
}

static Kernel select_gemm_kernel(const Gemm &gemm, Plan plan)
{
    if (gemm.is_router)
        return select_router_kernel(gemm.dtype, plan.tile_n);
    return gemm.dtype == F16 ? select_matmul_kernel<half>(gemm, plan.tile_m)
                             : select_matmul_kernel<nv_bfloat16>(gemm, plan.tile_m);
}

static const char *launch_gemm(const KernelParams &params, int64_t blocks, Gpu gpu,
                               cudaStream_t stream)
{
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(blocks);
    config.blockDim = dim3(params.footprint.threads);
    config.dynamicSmemBytes = params.footprint.shared_bytes;
    config.stream = stream;
    config.attrs = attributes;
    if (gpu.is_hopper) {
        cudaLaunchAttribute &overlap = attributes[config.numAttrs++];
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = params.plan.overlaps;
    }
    if (gpu.is_hopper && params.plan.splits > 1) {
        cudaLaunchAttribute &cluster = attributes[config.numAttrs++];
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {unsigned(params.plan.splits), 1, 1};
    }

    Kernel kernel = select_gemm_kernel(params.gemm, params.plan);
    TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.max_shared_bytes));
    TRY(cudaLaunchKernelEx(&config, kernel, params));
    return nullptr;
}

static Kernel select_reduction_kernel(const Gemm &gemm)
{
    if (gemm.is_router)
        return reduce_partials<float>;
    return gemm.dtype == F16 ? reduce_partials<half> : reduce_partials<nv_bfloat16>;
}

static const char *launch_reduction(const KernelParams &params, cudaStream_t stream)
{
    constexpr int THREADS = 256;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(divide_up(int64_t{params.gemm.m} * params.gemm.n, THREADS));
    config.blockDim = dim3(THREADS);
    config.stream = stream;
    TRY(cudaLaunchKernelEx(&config, select_reduction_kernel(params.gemm), params));
    return nullptr;
}

const char *cuda_launch_gemm(const Gemm *gemm, Plan plan, Gpu gpu, void *scratch, void *stream)
{
    KernelParams params = {};
    params.gemm = *gemm;
    params.plan = plan;
    params.footprint = plan_footprint(gemm, plan, gpu);
    int64_t blocks = params.footprint.m_tiles * params.footprint.n_tiles * plan.splits;
    if (blocks > INT_MAX)
        return "the MatMul is too large for one kernel launch";

    auto cuda_stream = static_cast<cudaStream_t>(stream);
    const char *error = prepare_operands(params, gpu, static_cast<char *>(scratch), cuda_stream);
    if (!error)
        error = launch_gemm(params, blocks, gpu, cuda_stream);
    if (!error && params.partials)
        error = launch_reduction(params, cuda_stream);
    return error;
}
