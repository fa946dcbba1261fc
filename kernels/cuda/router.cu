/* RouterMatMul: f32 accuracy on the bf16 tensor cores. The weight is the sum of three bf16 terms,
 * hi + mid + lo. A warp takes 16 rows of x as the mma's A operand, and multiplies them by each
 * term.
 *
 * Tensor cores truncate their accumulators instead of rounding, and over a long K that is ten times
 * the error of f32. So after every panel the accumulators of `hi` are added to separate totals on
 * the CUDA cores, and cleared. The errors of `mid` and `lo` are at most 2^-8 of that, so those
 * accumulate in place. */
#include "cuda/epilogue.cuh"
#include "cuda/mma.cuh"
#include "cuda/pipeline.cuh"

/* An f16 has 11 significant bits and a bf16 has 8, so an f16 is exactly the sum of two bf16: a high
 * part and a low part. Returns one part of each of two f16. */
DEVICE uint32_t f16_to_bf16_part(uint32_t pair, bool is_low_part)
{
    constexpr uint32_t WITHOUT_LAST_3_BITS = 0xfff8fff8, UPPER_HALF_OF_EACH = 0x7632;
    half2 high = bit_cast<half2>(pair & WITHOUT_LAST_3_BITS);
    float2 part = __half22float2(is_low_part ? bit_cast<half2>(pair) - high : high);
    return __byte_perm(__float_as_uint(part.x), __float_as_uint(part.y), UPPER_HALF_OF_EACH);
}

template <class T, int TILE_N>
__global__ void __launch_bounds__(BLOCK_THREADS(MAX_ROUTER_WARPGROUPS), 1)
    router_matmul(const __grid_constant__ KernelParams params)
{
    constexpr int TERM_BYTES = TILE_N * ROW_BYTES;
    constexpr int PER_TERM = TILE_N / MMA_N * MMA_ACCUMULATORS; /* accumulators of each thread */
    /* A panel of x makes four A fragments: the two halves of K of the low parts, then those of the
     * high parts. The low parts go first, while the accumulators are too small to truncate them.
     * A bf16 x has high parts only. */
    constexpr int FRAGMENTS = 2 * K_HALVES, FIRST_HIGH_FRAGMENT = K_HALVES;
    constexpr int FIRST_FRAGMENT = is_f16<T> ? 0 : FIRST_HIGH_FRAGMENT;
    /* Fragments in a batch of wgmmas: as many as there are registers for. */
    constexpr int BATCH = is_f16<T> && TILE_N == MAX_ROUTER_TILE_N ? 1 : 2;

    const BlockTile tile = this_block_tile(params);
    Pipeline pipeline(params, tile);
    const int warp = pipeline.warp, lane = threadIdx.x % WARP_SIZE;

    /* The weights in a stage are [panel][term][TILE_N][64], so a panel's three terms are one B
     * operand, and `acc` is [term][PER_TERM]. */
    float hi_totals[PER_TERM] = {}, acc[ROUTER_TERMS * PER_TERM] = {};
    if (pipeline.is_consumer()) {
        WarpgroupMma mma;
        const float zero = opaque_one() - 1; /* a literal 0 would take two slow moves */
        pipeline.consume</* RELEASE_LATE */ false>(
            /* team */ 0, /* of */ 1, [&](int x, int weights, int panel) {
                int terms = weights + panel * ROUTER_TERMS * TERM_BYTES;
                UNROLLED
                for (int first = FIRST_FRAGMENT; first < FRAGMENTS; first += BATCH) {
                    FragmentA a[BATCH];
                    UNROLLED
                    for (int i = 0; i < STEPS_PER_HALF * BATCH; i++) {
                        int fragment = first + i / STEPS_PER_HALF, step = i % STEPS_PER_HALF;
                        auto &pairs = a[i / STEPS_PER_HALF][step];
                        int row = warp * MMA_M + lane % MMA_M;
                        int chunk = fragment % K_HALVES * CHUNKS_PER_HALF + step * CHUNKS_PER_STEP +
                                    lane / MMA_M;
                        ldmatrix_x4(pairs, x + swizzled(row, chunk));
                        if constexpr (is_f16<T>) {
                            UNROLLED
                            for (uint32_t &pair : pairs)
                                pair = f16_to_bf16_part(pair, fragment < FIRST_HIGH_FRAGMENT);
                        }
                    }
                    WarpgroupMma::begin_batch();
                    UNROLLED
                    for (int i = 0; i < BATCH; i++)
                        mma.accumulate<nv_bfloat16>(acc, a[i], terms, (first + i) % K_HALVES);
                    WarpgroupMma::commit_batch();
                }
                WarpgroupMma::wait(acc);
                UNROLLED
                for (int i = 0; i < PER_TERM; i++) {
                    hi_totals[i] += acc[i];
                    acc[i] = zero;
                }
            });
    } else {
        pipeline.produce([&](Stage stage, int offset, int first_panel, int panels) {
#pragma unroll 1
            for (int i = 0; i < panels * ROUTER_TERMS; i++)
                stage.copy_box(offset + i * TERM_BYTES, params.terms,
                               i % ROUTER_TERMS * params.gemm.n + tile.first_n,
                               (first_panel + i / ROUTER_TERMS) * PANEL);
        });
    }
    pipeline.drain();

    /* (m, n) follows the accumulator layout in mma.cuh. The small terms are added first. */
    UNROLLED
    for (int i = 0; i < PER_TERM && pipeline.is_consumer(); i++) {
        float sum = hi_totals[i] + (acc[PER_TERM + i] + acc[2 * PER_TERM + i]);
        int m = warp * MMA_M + lane / QUAD + i / 2 % 2 * (MMA_M / 2);
        int n = i / MMA_ACCUMULATORS * MMA_N + lane % QUAD * 2 + i % 2;
        *staged_accumulator(params, m, n) = sum;
    }
    run_epilogue<float>(params, tile);
}

template <class T> static Kernel for_tile_n(int tile_n)
{
    switch (tile_n) {
    case 16: return router_matmul<T, 16>;
    case 32: return router_matmul<T, 32>;
    default: return router_matmul<T, MAX_ROUTER_TILE_N>;
    }
}

Kernel select_router_kernel(Dtype dtype, int tile_n)
{
    return dtype == F16 ? for_tile_n<half>(tile_n) : for_tile_n<nv_bfloat16>(tile_n);
}
