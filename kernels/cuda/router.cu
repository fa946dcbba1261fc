/* RouterMatMul. A warp owns 16 rows of x, and multiplies them by each term of the weight.
 *
 * The matrix unit cuts off its sums where it should round them, and over a long K that is ten times
 * the error of fp32. So the large term's sums move to ordinary registers after every short run. The
 * errors of the small terms are 2^-8 of that, and they can stay. */
#include "cuda/engines.cuh"
#include "cuda/finish.cuh"
#include "cuda/ring.cuh"

/* An f16 has 11 significant bits and a bf16 has 8, so two of those hold it exactly. */
DEVICE uint32_t bf16_part(uint32_t pair, bool is_rest)
{
    half2 large = bits_as<half2>(pair & 0xfff8fff8);
    float2 part = __half22float2(is_rest ? bits_as<half2>(pair) - large : large);
    return __byte_perm(__float_as_uint(part.x), __float_as_uint(part.y), 0x7632);
}

template <class T, int OUTPUTS>
__global__ void __launch_bounds__(THREADS_FOR(MOST_ROUTER_GROUPS), 1)
    route(const __grid_constant__ Job job)
{
    constexpr int TERM_BYTES = OUTPUTS * ROW_BYTES, COUNT = OUTPUTS / 2;
    constexpr int TURNS = is_f16<T> && OUTPUTS == 64 ? 1 : 2; /* for which there are registers */
    const Share share = own_share(job);
    Ring ring(job, share);
    const int warp = ring.warp, lane = threadIdx.x % 32;

    /* A stage holds the terms one after the other, so one product makes the sums of all three. */
    float totals[COUNT] = {}, sums[TERMS * COUNT] = {};
    if (ring.computes()) {
        TileEngine engine;
        const float zero = blockDim.y - 1; /* a constant would take two slow moves */
        ring.compute<false>([&](int x, int weights, int index) {
            int terms = weights + index * TERMS * TERM_BYTES;
            /* A turn is one side of the panel. The rests of f16 go first, while the sums are too
             * small to cut anything off them. */
            UNROLLED
            for (int first = is_f16<T> ? 0 : 2; first < 4; first += TURNS) {
                Fragment a[TURNS];
                UNROLLED
                for (int i = 0; i < 2 * TURNS; i++) {
                    int turn = first + i / 2;
                    auto &step = a[i / 2][i % 2];
                    load_matrices(step, x + swizzled(warp * 16 + lane % 16,
                                                     turn % 2 * 4 + i % 2 * 2 + lane / 16));
                    UNROLLED
                    for (uint32_t &pair : step)
                        pair = is_f16<T> ? bf16_part(pair, turn < 2) : pair;
                }
                TileEngine::begin();
                UNROLLED
                for (int i = 0; i < TURNS; i++)
                    engine.add<nv_bfloat16>(sums, a[i], terms, (first + i) % 2);
                TileEngine::end();
            }
            TileEngine::settle(sums);
            UNROLLED
            for (int i = 0; i < COUNT; i++)
                totals[i] += sums[i], sums[i] = zero;
        });
    } else {
        ring.load([&](Stage stage, int at, int first, int count) {
#pragma unroll 1
            for (int i = 0; i < count * TERMS; i++)
                stage.load_rows(at + i * TERM_BYTES, job.terms,
                                i % TERMS * job.product.n + share.output,
                                (first + i / TERMS) * PANEL);
        });
    }
    ring.close();

    UNROLLED
    for (int i = 0; i < COUNT && ring.computes(); i++)
        *tile_sums(job, warp * 16 + lane / 4 + i / 2 % 2 * 8, i / 4 * 8 + lane % 4 * 2 + i % 2) =
            totals[i] + (sums[COUNT + i] + sums[2 * COUNT + i]);
    finish_tile<float>(job, share);
}

template <class T> static Kernel with_outputs(int outputs)
{
    return outputs == 16 ? route<T, 16> : outputs == 32 ? route<T, 32> : route<T, 64>;
}

Kernel router_kernel(Dtype dtype, int outputs)
{
    return dtype == F16 ? with_outputs<half>(outputs) : with_outputs<nv_bfloat16>(outputs);
}
