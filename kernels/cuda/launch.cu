/* The host side of a call: fills in the KernelParams, selects a kernel and launches it. */
extern "C" {
#include "cuda/launch.h"
}

#include "cuda/epilogue.cuh"
#include "cuda/grid.cuh"

#include <algorithm>
#include <climits>
#include <utility>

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

/* A matrix for TMA, which copies boxes of it. Sizes are in elements, but for the pitch. */
struct MappedMatrix {
    const void *data;
    CUtensorMapDataType element;
    int64_t columns, rows, pitch;
    int box_columns, box_rows;
    CUtensorMapSwizzle swizzle;
};

/* The driver's function is looked up through the runtime, so that the library also loads on a
 * machine without a driver. */
static const char *encode_tensor_map(CUtensorMap *map, MappedMatrix matrix)
{
    constexpr unsigned CUDA_12_0 = 12000, RANK = 2;
    void *encode;
    TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, CUDA_12_0,
                                         cudaEnableDefault));
    const cuuint64_t sizes[RANK] = {cuuint64_t(matrix.columns), cuuint64_t(matrix.rows)};
    const cuuint64_t pitch = matrix.pitch;
    const cuuint32_t box[RANK] = {cuuint32_t(matrix.box_columns), cuuint32_t(matrix.box_rows)};
    const cuuint32_t element_strides[RANK] = {1, 1};
    CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(encode)(
        map, matrix.element, RANK, const_cast<void *>(matrix.data), sizes, &pitch, box,
        element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, matrix.swizzle,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? nullptr : "the CUDA driver could not create a TMA tensor map";
}

static const char *encode_tensor_map(GlobalMatrix &matrix)
{
    return encode_tensor_map(&matrix.tensor_map, {matrix.data, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                  matrix.columns, matrix.rows, matrix.pitch, PANEL,
                                                  matrix.box_rows, CU_TENSOR_MAP_SWIZZLE_128B});
}

/* ---- A few rows ---- */

static const char *launch_gemv(const Gemm &gemm, Plan plan, Gpu gpu, void *stream)
{
    GemvParams params = {
        {}, gemm, gemm_strip_layout(&gemm), gemv_layout(&gemm, plan, gpu), plan.stages};
    const void *weights[] = {gemm.weight, gemm.gate_weight};
    int panel_bytes = STRIPS * params.strip.size;
    for (int i = 0; i < 2 && weights[i]; i++) {
        MappedMatrix panels = {weights[i],
                               CU_TENSOR_MAP_DATA_TYPE_UINT64,
                               panel_bytes / PANELS_MAP_UNIT,
                               divide_up(gemm.n, PANEL) * params.layout.panels,
                               panel_bytes,
                               params.strip.size / PANELS_MAP_UNIT,
                               GEMV_PIECE_STRIPS,
                               CU_TENSOR_MAP_SWIZZLE_NONE};
        if (const char *error = encode_tensor_map(&params.weights[i], panels))
            return error;
    }
    Grid grid = {dim3(std::min(gpu.sm_count, 2 * params.layout.blocks)), GEMV_THREADS,
                 params.layout.size};
    grid.overlaps = plan.overlaps;
    grid.is_alone = plan.is_alone;
    return launch(gemm.dtype == F16 ? select_gemv_kernel<half>(gemm)
                                    : select_gemv_kernel<nv_bfloat16>(gemm),
                  params, grid, gpu, stream);
}

/* ---- Tiles ---- */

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

/* Fills in the rest of `params` from its gemm, plan and footprint. An x that needs a norm, or has
 * unaligned rows, first goes to the scratch memory. */
static const char *prepare_operands(KernelParams &params, Gpu gpu, char *scratch,
                                    cudaStream_t stream)
{
    const Gemm &gemm = params.gemm;
    const Footprint &footprint = params.footprint;
    const void *x = footprint.x_scratch_bytes ? scratch : gemm.x;
    if (gemm.gain) {
        if (const char *error = launch_norm(gemm, scratch, params.plan.overlaps, gpu, stream))
            return error;
    } else if (footprint.x_scratch_bytes) {
        int64_t row_bytes = int64_t{gemm.k} * ELEMENT_BYTES;
        TRY(cudaMemcpy2DAsync(scratch, padded_row_bytes(gemm.k), gemm.x, row_bytes, row_bytes,
                              gemm.m, cudaMemcpyDeviceToDevice, stream));
    }
    if (footprint.partials_bytes)
        params.partials = reinterpret_cast<float *>(scratch + footprint.x_scratch_bytes);
    auto addresses = (uintptr_t)gemm.y | (uintptr_t)gemm.bias | (uintptr_t)gemm.residual;
    params.is_y_aligned =
        !params.partials && gemm.n % VECTOR_WIDTH == 0 && addresses % sizeof(float4) == 0;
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

static Kernel select_reduction_kernel(const Gemm &gemm)
{
    if (gemm.is_router)
        return reduce_partials<float>;
    return gemm.dtype == F16 ? reduce_partials<half> : reduce_partials<nv_bfloat16>;
}

static int64_t block_count(const KernelParams &params)
{
    return params.footprint.m_tiles * params.footprint.n_tiles * params.plan.splits;
}

static const char *launch_tiles(const KernelParams &params, Gpu gpu, void *stream)
{
    constexpr int REDUCTION_THREADS = 256;
    const Gemm &gemm = params.gemm;
    Grid tiles = {dim3(block_count(params)),     params.footprint.threads,
                  params.footprint.shared_bytes, params.plan.splits,
                  params.plan.overlaps,          params.plan.is_alone};
    const char *error = launch(select_gemm_kernel(gemm, params.plan), params, tiles, gpu, stream);
    if (error || !params.partials)
        return error;
    Grid elements = {dim3(divide_up(int64_t{gemm.m} * gemm.n, REDUCTION_THREADS)),
                     REDUCTION_THREADS};
    return launch(select_reduction_kernel(gemm), params, elements, gpu, stream);
}

static const char *launch_gate(KernelParams params, Gpu gpu, void *stream)
{
    Gemm &gemm = params.gemm;
    gemm.weight = gemm.gate_weight;
    gemm.factor = gemm.gate_factor;
    gemm.bias = gemm.gate_weight = gemm.residual = nullptr;
    params.is_gate = true;
    return launch_tiles(params, gpu, stream);
}

/* The tail reuses the scratch memory, since each of its kernels waits for the one before. */
static const char *launch_head_and_tail(Gemm gemm, Plan plan, Gpu gpu, void *scratch, void *stream)
{
    int tail_rows = std::exchange(plan.tail_rows, 0);
    gemm.m -= tail_rows;
    if (const char *error = cuda_launch_gemm(&gemm, plan, gpu, scratch, stream))
        return error;
    int64_t column_bytes = int64_t{gemm.m} * ELEMENT_BYTES;
    gemm.x = static_cast<const char *>(gemm.x) + column_bytes * gemm.k;
    gemm.y = static_cast<char *>(gemm.y) + column_bytes * gemm.n;
    if (gemm.residual)
        gemm.residual = static_cast<const char *>(gemm.residual) + column_bytes * gemm.n;
    gemm.m = tail_rows;
    return cuda_launch_gemm(&gemm, plan_gemm(&gemm, gpu), gpu, scratch, stream);
}

const char *cuda_launch_gemm(const Gemm *gemm, Plan plan, Gpu gpu, void *scratch, void *stream)
{
    if (plan.tail_rows)
        return launch_head_and_tail(*gemm, plan, gpu, scratch, stream);
    if (plan.is_gemv)
        return launch_gemv(*gemm, plan, gpu, stream);
    KernelParams params = {};
    params.gemm = *gemm;
    params.plan = plan;
    params.footprint = plan_footprint(gemm, plan, gpu);
    if (block_count(params) > INT_MAX)
        return "the MatMul is too large for one kernel launch";

    const char *error = prepare_operands(params, gpu, static_cast<char *>(scratch),
                                         static_cast<cudaStream_t>(stream));
    bool takes_two_kernels = gemm->gate_weight && !plan.pairs_gate;
    if (!error && takes_two_kernels)
        error = launch_gate(params, gpu, stream);
    params.has_gate_in_y = takes_two_kernels;
    return error ? error : launch_tiles(params, gpu, stream);
}
