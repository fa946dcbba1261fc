/* QuantizedMatMul. The operands are swapped: the kernel computes y^T = W @ x^T. The weights are the
 * mma's A operand, dequantized straight into its registers. The rows of x are the B operand, which
 * comes in multiples of 8, so a small M wastes little of the tensor cores.
 *
 * A warp computes 16 outputs from one strip of each panel, and a warpgroup 64 from the whole panel.
 * The weights in a stage are [warpgroup][panel][strip].
 *
 * Compiled once for each type of x, which ACTIVATION names. */
#include "cuda/dequantize.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/pipeline.cuh"

constexpr int MAX_WARP_MMA_TILE_M = 16;

template <int TILE_M>
using TensorCoreMma = std::conditional_t<TILE_M <= MAX_WARP_MMA_TILE_M, WarpMma, WarpgroupMma>;

template <class Dequantizer, int TILE_M>
__global__ void __launch_bounds__(BLOCK_THREADS(MAX_MATMUL_WARPGROUPS(TILE_M)), 1)
    quantized_matmul(const __grid_constant__ KernelParams params)
{
    using T = typename Dequantizer::Element;
    using Mma = std::conditional_t<TILE_M == SIMT_TILE_M, SimtMma, TensorCoreMma<TILE_M>>;
    constexpr bool USES_WGMMA = HOPPER && TILE_M > MAX_WARP_MMA_TILE_M;
    constexpr int ACCUMULATORS = (TILE_M + MMA_N - 1) / MMA_N * MMA_ACCUMULATORS;

    const BlockTile tile = this_block_tile(params);
    Pipeline pipeline(params, tile);
    const int warp = pipeline.warp, panel_bytes = STRIPS * params.strip.size;
    const int warpgroup_bytes = params.plan.panels_per_stage * panel_bytes;
    const int strip_offset = warp / STRIPS * warpgroup_bytes + warp % STRIPS * params.strip.size;
    /* A row of panels is all of K for 64 outputs. */
    const int64_t panel_row_bytes = (int64_t)((params.gemm.k + PANEL - 1) / PANEL) * panel_bytes;
    const char *tile_weights =
        static_cast<const char *>(params.gemm.weight) + tile.first_n / PANEL * panel_row_bytes;
    /* A warpgroup beyond N gets no weights. It multiplies whatever its part of the stage holds, and
     * the epilogue stores none of that. */
    const int active_warpgroups =
        (min(params.plan.tile_n, params.gemm.n - tile.first_n) + PANEL - 1) / PANEL;

    float acc[ACCUMULATORS] = {};
    if (pipeline.is_consumer()) {
        Dequantizer dequantizer(params.strip);
        Mma mma;
        pipeline.consume<USES_WGMMA>([&](int x, int weights, int panel) {
            dequantizer.load_codes(weights + strip_offset + panel * panel_bytes);
            UNROLLED
            for (int k_half = 0; k_half < K_HALVES; k_half++) {
                FragmentA a;
                dequantizer.dequantize(a, k_half);
                Mma::begin_batch();
                mma.template accumulate<T>(acc, a, x, k_half);
                Mma::commit_batch();
            }
        });
        Mma::wait(acc);
    } else {
        pipeline.produce([&](Stage stage, int offset, int first_panel, int panels) {
            const char *source = tile_weights + (int64_t)first_panel * panel_bytes;
#pragma unroll 1
            for (int warpgroup = 0; warpgroup < active_warpgroups; warpgroup++) {
                stage.copy_bytes(offset, source, panels * panel_bytes);
                offset += warpgroup_bytes;
                source += panel_row_bytes;
            }
        });
    }
    pipeline.drain();

    /* Transposes back. Rows g and g + 8 of the fragment are the outputs n and n + 1, and its
     * columns are rows of x. */
    int n = warp * STRIP + quad_index() * 2, m = lane_in_quad() * 2;
    UNROLLED
    for (int i = 0; i < ACCUMULATORS && pipeline.is_consumer(); i += MMA_ACCUMULATORS) {
        UNROLLED
        for (int j = 0; j < 2; j++)
            *reinterpret_cast<float2 *>(
                staged_accumulator(params, i / MMA_ACCUMULATORS * MMA_N + m + j, n)) = {
                acc[i + j] * Dequantizer::ACCUMULATOR_SCALE,
                acc[i + j + 2] * Dequantizer::ACCUMULATOR_SCALE};
    }
    run_epilogue<T>(params, tile);
}

template <class T, FormatKind KIND, int BITS, int STEPS_PER_SCALE>
static Kernel for_tile_m(int tile_m)
{
    using Dequantizer = StripDequantizer<T, KIND, BITS, STEPS_PER_SCALE>;
    switch (tile_m) {
    case SIMT_TILE_M: return quantized_matmul<Dequantizer, SIMT_TILE_M>;
    case 8: return quantized_matmul<Dequantizer, 8>;
    case 16: return quantized_matmul<Dequantizer, 16>;
    case 32: return quantized_matmul<Dequantizer, 32>;
    case 64: return quantized_matmul<Dequantizer, 64>;
    default: return quantized_matmul<Dequantizer, MAX_TILE_M>;
    }
}

template <class T> Kernel select_matmul_kernel(const Gemm &gemm, int tile_m)
{
    constexpr int EVERY_STEP = 1, EVERY_OTHER_STEP = 2; /* how often scales are loaded */
    switch (gemm.format->kind) {
    case MXFP4: return for_tile_m<T, MXFP4, 4, EVERY_OTHER_STEP>(tile_m);
    case NVFP4: return for_tile_m<T, NVFP4, 4, EVERY_STEP>(tile_m);
    case MXFP8: return for_tile_m<T, MXFP8, 8, EVERY_OTHER_STEP>(tile_m);
    case AFFINE: break;
    }
    switch (gemm.format->bits) {
    case 3: return for_tile_m<T, AFFINE, 3, EVERY_STEP>(tile_m);
    case 4:
        /* Of the integer formats, only int4 gains enough from loading fewer scales to get a second
         * set of kernels. */
        return gemm.block_size == K_STEP ? for_tile_m<T, AFFINE, 4, EVERY_STEP>(tile_m)
                                         : for_tile_m<T, AFFINE, 4, EVERY_OTHER_STEP>(tile_m);
    case 5: return for_tile_m<T, AFFINE, 5, EVERY_STEP>(tile_m);
    case 6: return for_tile_m<T, AFFINE, 6, EVERY_STEP>(tile_m);
    default: return for_tile_m<T, AFFINE, 8, EVERY_STEP>(tile_m);
    }
}

template Kernel select_matmul_kernel<ACTIVATION>(const Gemm &gemm, int tile_m);
