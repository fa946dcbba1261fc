/* QuantizedMatMul. The operands are swapped: the kernel computes y^T = W @ x^T. The weights are the
 * mma's A operand, dequantized straight into its registers. The rows of x are the B operand, which
 * comes in multiples of 8, so a small M wastes little of the tensor cores.
 *
 * A warp computes 16 outputs from one strip of each panel, and a warpgroup 64 from the whole panel.
 * The weights in a stage are [warpgroup][panel][strip], with a paired gate's after the others.
 *
 * Compiled once for each type of x, which ACTIVATION names. */
#include "cuda/dequantize.cuh"
#include "cuda/epilogue.cuh"
#include "cuda/pipeline.cuh"

constexpr int MAX_WARP_MMA_TILE_M = 16, MIN_DIRECT_TILE_M = 64;

template <int TILE_M>
using TensorCoreMma = std::conditional_t<TILE_M <= MAX_WARP_MMA_TILE_M, WarpMma, WarpgroupMma>;

/* Rows g and g + 8 of the fragment are the outputs n and n + 1, and its columns are rows of x. This
 * is the row of accumulator 4j; that of 4j + 1 is the next. */
DEVICE int row_of_accumulator(int i)
{
    return i / MMA_ACCUMULATORS * MMA_N + lane_in_quad() * 2;
}

/* The epilogue of a large tile whose sums are complete. It goes straight from the registers: a
 * warp writes 32 bytes of each row. The operands of several rows are loaded together. */
template <class Dequantizer, int COUNT>
DEVICE void store_from_registers(const KernelParams &params, const float (&acc)[COUNT], int first_m,
                                 int n)
{
    using T = typename Dequantizer::Element;
    constexpr int ROWS = COUNT / 2, AT_ONCE = 16;
    const Gemm &gemm = params.gemm;
    if (n >= gemm.n)
        return;
    const auto bias = operand_at<Pair<T>, T>(gemm.bias, n);
    const void *gates = params.has_gate_in_y ? gemm.y : nullptr;
    UNROLLED
    for (int first = 0; first < ROWS; first += AT_ONCE) {
        auto row = [&](int i) { return first_m + row_of_accumulator((first + i) * 2) + i % 2; };
        Pair<T> gate[AT_ONCE], residual[AT_ONCE];
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++) {
            int64_t index = int64_t{min(row(i), gemm.m - 1)} * gemm.n + n;
            gate[i] = operand_at<Pair<T>, T>(gates, index);
            residual[i] = operand_at<Pair<T>, T>(gemm.residual, index);
        }
        UNROLLED
        for (int i = 0; i < AT_ONCE; i++) {
            float2 sums = Dequantizer::outputs_of(acc + (first + i) / 2 * MMA_ACCUMULATORS, i % 2);
            if (row(i) < gemm.m)
                *reinterpret_cast<Pair<T> *>(static_cast<T *>(gemm.y) + int64_t{row(i)} * gemm.n +
                                             n) = {
                    finished<T>(params, sums.x, bias.x, gate[i].x, residual[i].x),
                    finished<T>(params, sums.y, bias.y, gate[i].y, residual[i].y)};
        }
    }
}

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
    const int team_warps = params.plan.tile_n / STRIP, team = pipeline.warp / team_warps;
    const int warp = pipeline.warp - team * team_warps, panel_bytes = STRIPS * params.strip.size;
    const int warpgroup_bytes = params.plan.panels_per_stage * panel_bytes;
    const bool pairs_gate = params.plan.pairs_gate;
    const int strip_offset = (pairs_gate ? pipeline.warp : warp) / STRIPS * warpgroup_bytes +
                             warp % STRIPS * params.strip.size;
    /* A row of panels is all of K for 64 outputs. */
    const int64_t panel_row_bytes = (int64_t)((params.gemm.k + PANEL - 1) / PANEL) * panel_bytes;
    const int64_t tile_start = tile.first_n / PANEL * panel_row_bytes;
    /* A warpgroup beyond N gets no weights. It multiplies whatever its part of the stage holds, and
     * the epilogue stores none of that. */
    const int active_warpgroups =
        (min(params.plan.tile_n, params.gemm.n - tile.first_n) + PANEL - 1) / PANEL;

    float acc[ACCUMULATORS] = {};
    if (pipeline.is_consumer()) {
        Dequantizer dequantizer(params.strip);
        Mma mma;
        pipeline.consume<USES_WGMMA>(pairs_gate ? 0 : team, pairs_gate ? 1 : params.plan.teams,
                                     [&](int x, int weights, int panel) {
                                         multiply_strip(
                                             dequantizer, mma, acc,
                                             weights + strip_offset + panel * panel_bytes, x);
                                     });
        Mma::wait(acc);
    } else {
        const uint64_t policy = params.footprint.m_tiles == 1 ? evict_first() : evict_normally();
        pipeline.produce([&](Stage stage, int offset, int first_panel, int panels) {
            int64_t start = tile_start + (int64_t)first_panel * panel_bytes;
#pragma unroll 1
            for (int warpgroup = 0; warpgroup < active_warpgroups; warpgroup++) {
                stage.copy_bytes(offset, static_cast<const char *>(params.gemm.weight) + start,
                                 panels * panel_bytes, policy);
                if (pairs_gate)
                    stage.copy_bytes(offset + team_warps / STRIPS * warpgroup_bytes,
                                     static_cast<const char *>(params.gemm.gate_weight) + start,
                                     panels * panel_bytes, policy);
                offset += warpgroup_bytes;
                start += panel_row_bytes;
            }
        });
    }
    const int n = warp * STRIP + quad_index() * 2;
    if constexpr (TILE_M >= MIN_DIRECT_TILE_M) {
        if (params.plan.splits == 1 && params.plan.teams == 1 && params.is_y_aligned) {
            if (params.has_gate_in_y)
                wait_for_previous_kernel();
            if (pipeline.is_consumer())
                store_from_registers<Dequantizer>(params, acc, tile.first_m, tile.first_n + n);
            return;
        }
    }
    pipeline.drain();
    UNROLLED
    for (int i = 0; i < ACCUMULATORS && pipeline.is_consumer(); i += MMA_ACCUMULATORS) {
        int m = team * staged_rows(params) + row_of_accumulator(i);
        UNROLLED
        for (int j = 0; j < 2; j++)
            *reinterpret_cast<float2 *>(staged_accumulator(params, m + j, n)) =
                Dequantizer::outputs_of(acc + i, j);
    }
    run_epilogue<T>(params, tile);
}

template <class Dequantizer> static Kernel for_tile_m(Dequantizer *, int tile_m)
{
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
    return with_dequantizer<T>(gemm,
                               [&](auto *dequantizer) { return for_tile_m(dequantizer, tile_m); });
}

template Kernel select_matmul_kernel<ACTIVATION>(const Gemm &gemm, int tile_m);
