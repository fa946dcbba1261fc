/* QuantizedMatMul. The weights are the matrix unit's first operand, decoded straight into its
 * registers, so that few rows of x waste little of it. A warp owns 16 outputs.
 *
 * Compiled once for each ACTIVATION type. */
#include "cuda/decode.cuh"
#include "cuda/finish.cuh"
#include "cuda/ring.cuh"

template <class Weights, int ROWS>
__global__ void __launch_bounds__(THREADS_FOR(MOST_GROUPS(ROWS)), 1)
    multiply(const __grid_constant__ Job job)
{
    using T = typename Weights::Number;
    using Engine = std::conditional_t<ROWS == 1, VectorEngine,
                                      std::conditional_t<ROWS <= 16, WarpEngine, TileEngine>>;
    const Share share = own_share(job);
    Ring ring(job, share);
    const int warp = ring.warp, panel_bytes = STRIPS * job.strip.size;
    const int group_bytes = job.plan.depth * panel_bytes;
    const int own_strip = warp / STRIPS * group_bytes + warp % STRIPS * job.strip.size;
    const int64_t row_bytes = (int64_t)((job.product.k + PANEL - 1) / PANEL) * panel_bytes;
    const char *weight =
        static_cast<const char *>(job.product.weight) + share.output / PANEL * row_bytes;
    /* Groups past the last output compute on whatever their stage holds, and store none of it. */
    const int groups = (min(job.plan.outputs, job.product.n - share.output) + PANEL - 1) / PANEL;

    float sums[ROWS < 8 ? 4 : ROWS / 2] = {};
    if (ring.computes()) {
        Weights strip(job.strip);
        Engine engine;
        ring.compute<HOPPER && (ROWS > 16)>([&](int x, int weights, int index) {
            strip.read(weights + own_strip + index * panel_bytes);
            UNROLLED
            for (int side = 0; side < 2; side++) {
                Fragment a;
                strip.decode(a, side);
                Engine::begin();
                engine.template add<T>(sums, a, x, side);
                Engine::end();
            }
        });
        Engine::settle(sums);
    } else {
        ring.load([&](Stage stage, int at, int first, int count) {
            const char *from = weight + (int64_t)first * panel_bytes;
#pragma unroll 1
            for (int group = 0; group < groups; group++, at += group_bytes, from += row_bytes)
                stage.load_bytes(at, from, count * panel_bytes);
        });
    }
    ring.close();

    int output = warp * STRIP + threadIdx.x / 4 % 8 * 2, row = threadIdx.x % 4 * 2;
    UNROLLED
    for (int i = 0; i < sizeof sums / sizeof *sums && ring.computes(); i += 4) {
        UNROLLED
        for (int j = 0; j < 2; j++)
            *reinterpret_cast<float2 *>(tile_sums(job, 2 * i + row + j, output)) = {
                sums[i + j] * Weights::FACTOR, sums[i + j + 2] * Weights::FACTOR};
    }
    finish_tile<T>(job, share);
}

template <class Weights> static Kernel with_rows(int rows)
{
    switch (rows) {
    case 1: return multiply<Weights, 1>;
    case 8: return multiply<Weights, 8>;
    case 16: return multiply<Weights, 16>;
    case 32: return multiply<Weights, 32>;
    case 64: return multiply<Weights, 64>;
    default: return multiply<Weights, 128>;
    }
}

/* Of the integers only int4 is short enough of time to get code of its own for blocks above 16. */
template <class T> Kernel matmul_kernel(const Product &product, int rows)
{
    switch (product.format->kind) {
    case MXFP4: return with_rows<Strip<T, MXFP4, 4, 2>>(rows);
    case NVFP4: return with_rows<Strip<T, NVFP4, 4, 1>>(rows);
    case MXFP8: return with_rows<Strip<T, MXFP8, 8, 2>>(rows);
    case AFFINE: break;
    }
    bool is_fine = product.block == STRIP;
    switch (product.format->bits) {
    case 3: return with_rows<Strip<T, AFFINE, 3, 1>>(rows);
    case 4:
        return is_fine ? with_rows<Strip<T, AFFINE, 4, 1>>(rows)
                       : with_rows<Strip<T, AFFINE, 4, 2>>(rows);
    case 5: return with_rows<Strip<T, AFFINE, 5, 1>>(rows);
    case 6: return with_rows<Strip<T, AFFINE, 6, 1>>(rows);
    default: return with_rows<Strip<T, AFFINE, 8, 1>>(rows);
    }
}

template Kernel matmul_kernel<ACTIVATION>(const Product &product, int rows);
