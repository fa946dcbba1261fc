/* QuantizedMatMul for the few rows of a decode step, on Hopper. What counts here is the time from
 * one kernel's last weight to the next one's first, so a block needs nothing from any other.
 *
 * Each SM has one block, with all of x in its shared memory. The weight's rows of strips, of 16
 * outputs each, are dealt to the blocks in turn. A block's warps divide K: they take its *pieces*,
 * of four strips each, in turn. Each warp streams its pieces through a ring of its own, and leaves
 * its partial sums in shared memory. Those are added up in a fixed order after each *round* of
 * rows.
 *
 * With a gate, each row of the weight is followed by the same row of the gate's.
 *
 * Compiled once for each type of x, which ACTIVATION names. */
#include "cuda/epilogue.cuh"
#include "cuda/norm.cuh"
#include "cuda/piece.cuh"
#include "cuda/stage.cuh"

#if HOPPER
/* The i-th row of strips of this block. Spare blocks repeat the work of others, and store nothing.
 * They only hold their SMs, which would otherwise get two blocks of the next kernel. */
DEVICE int strip_row(const GemvLayout &layout, int i)
{
    return blockIdx.x - (blockIdx.x < layout.blocks ? 0 : layout.blocks) + i * layout.blocks;
}

/* One warp's ring. It is the producer as well as the consumer. */
struct PieceStream {
    const GemvParams &params;
    const uint32_t ring, barriers;
    const uint64_t policy = evict_first();
    /* The next piece to ask for. `weight` is 1 for the gate's. */
    int row, weight = 0, piece;
    int stage = 0, parity = 0; /* the next to be read */

    DEVICE PieceStream(const GemvParams &params, uint32_t shared_base, int warp)
        : params(params), ring(shared_base + warp * params.stages * params.layout.stage_bytes),
          barriers(shared_base + params.layout.barriers + warp * MAX_STAGES * MBARRIER_BYTES),
          row(strip_row(params.layout, 0)), piece(warp)
    {
        int lane = threadIdx.x % WARP_SIZE;
        if (lane < params.stages)
            barrier(lane).init(1);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
    }

    DEVICE Mbarrier barrier(int index) const
    {
        return {barriers + index * MBARRIER_BYTES};
    }

    DEVICE void fill(int index)
    {
        const GemvLayout &layout = params.layout;
#pragma unroll 1
        for (; piece >= layout.pieces; piece -= layout.pieces) {
            weight ^= layout.weights - 1;
            row += weight ? 0 : layout.blocks;
        }
        if (row >= layout.strip_rows) {
            let_next_kernel_start();
            return;
        }
        if (Stage::is_producer()) {
            barrier(index).arrive_and_expect(layout.piece_bytes);
            asm volatile(
                "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::"
                "bytes.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(
                    ring + index * layout.stage_bytes),
                "l"(&params.weights[weight]),
                "r"(unsigned(row) % STRIPS * (unsigned(params.strip.size) / PANELS_MAP_UNIT)),
                "r"(unsigned(row) / STRIPS * layout.panels + piece * GEMV_PIECE_STRIPS),
                "r"(barrier(index).address), "l"(policy)
                : "memory");
        }
        piece += GEMV_WARPS;
    }

    /* The shared address of the next piece, once it has landed. */
    DEVICE uint32_t front() const
    {
        barrier(stage).wait(parity);
        return ring + stage * params.layout.stage_bytes;
    }

    DEVICE void pop()
    {
        __syncwarp();
        fill(stage);
        if (++stage == params.stages) {
            stage = 0;
            parity ^= 1;
        }
    }
};

/* Starts to copy K elements, and zeros up to the end of the last piece. */
DEVICE void copy_row(const GemvParams &params, uint32_t address, const void *row)
{
    int bytes = params.gemm.k * ELEMENT_BYTES, padded = params.layout.x_pitch - CHUNK_BYTES;
#pragma unroll 1
    for (int i = threadIdx.x * CHUNK_BYTES; i < padded; i += GEMV_THREADS * CHUNK_BYTES)
        copy_chunk_async(address + i, static_cast<const char *>(row) + (i < bytes ? i : 0),
                         i < bytes ? CHUNK_BYTES : 0);
}

/* Each thread takes the chunks that it has copied. */
template <class T> DEVICE void normalize_x(const GemvParams &params)
{
    const GemvLayout &layout = params.layout;
    const int chunks = params.gemm.k / CHUNK_ELEMENTS;
    auto row_of = [&](int m) {
        return reinterpret_cast<Chunk *>(shared + layout.x + m * layout.x_pitch);
    };
    auto *squares = reinterpret_cast<float(*)[GEMV_WARPS]>(shared + layout.squares);
    const auto *gain = reinterpret_cast<const Chunk *>(shared + layout.sums);
#pragma unroll 1
    for (int m = 0; m < params.gemm.m; m++) {
        float sum = 0;
#pragma unroll 1
        for (int i = threadIdx.x; i < chunks; i += GEMV_THREADS)
            sum += sum_of_squares<T>(row_of(m)[i]);
        squares[m][threadIdx.x / WARP_SIZE] = sum_over_lanes<WARP_SIZE>(sum);
    }
    __syncthreads();
#pragma unroll 1
    for (int m = 0; m < params.gemm.m; m++) {
        float sum = 0;
        UNROLLED
        for (float of_warp : squares[m])
            sum += of_warp;
        float factor = inverse_rms(params.gemm, sum);
#pragma unroll 1
        for (int i = threadIdx.x; i < chunks; i += GEMV_THREADS)
            row_of(m)[i] = normalized<T>(row_of(m)[i], gain[i], factor);
    }
}

template <class T> DEVICE void load_x(const GemvParams &params, uint32_t shared_base)
{
    const Gemm &gemm = params.gemm;
#pragma unroll 1
    for (int m = 0; m < gemm.m; m++)
        copy_row(params, shared_base + params.layout.x + m * params.layout.x_pitch,
                 static_cast<const T *>(gemm.x) + m * gemm.k);
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (gemm.gain)
        normalize_x<T>(params);
    __syncthreads();
}

/* The partial sums of a round: [product][warp][m][output]. */
DEVICE float *partial_sums(const GemvParams &params, int product, int warp, int m)
{
    return reinterpret_cast<float *>(shared + params.layout.sums) +
           ((product * GEMV_WARPS + warp) * params.gemm.m + m) * STRIP;
}

/* The element of y that a thread finishes after each round. */
template <class T> struct RoundOutput {
    const GemvParams &params;
    const int row_in_round = threadIdx.x / STRIP / params.gemm.m;
    const int m = threadIdx.x / STRIP % params.gemm.m;
    int n; /* negative if there is none */
    T bias, residual;

    /* Before the round, so that the operands are there in time. */
    DEVICE void prepare(int first_row)
    {
        const Gemm &gemm = params.gemm;
        n = strip_row(params.layout, first_row + row_in_round) * STRIP + threadIdx.x % STRIP;
        if (row_in_round >= params.layout.round_rows || n >= gemm.n ||
            blockIdx.x >= params.layout.blocks)
            n = -1;
        bias = residual = 0.0F;
        if (n >= 0 && gemm.bias)
            bias = static_cast<const T *>(gemm.bias)[n];
        if (n >= 0 && gemm.residual)
            residual = static_cast<const T *>(gemm.residual)[int64_t{m} * gemm.n + n];
    }

    DEVICE float total(int product) const
    {
        const float *sums = partial_sums(params, product, 0, m) + n % STRIP;
        float sum = 0;
        UNROLLED
        for (int warp = 0; warp < GEMV_WARPS; warp++)
            sum += sums[warp * params.gemm.m * STRIP];
        return sum;
    }

    DEVICE void finish() const
    {
        const Gemm &gemm = params.gemm;
        if (n < 0)
            return;
        int product = row_in_round * params.layout.weights;
        float value = fmaf(total(product), gemm.factor, float(bias));
        if (gemm.gate_weight)
            value *= silu(total(product + 1) * gemm.gate_factor);
        static_cast<T *>(gemm.y)[int64_t{m} * gemm.n + n] = T(value + float(residual));
    }
};
#endif

template <class Multiplier>
__global__ void __launch_bounds__(GEMV_THREADS, 2)
    quantized_gemv(const __grid_constant__ GemvParams params)
{
#if HOPPER
    using T = typename Multiplier::Element;
    const Gemm &gemm = params.gemm;
    const GemvLayout &layout = params.layout;
    const int warp = warp_uniform(threadIdx.x / WARP_SIZE);
    const uint32_t shared_base = warp_uniform(__cvta_generic_to_shared(shared));
    const int rows = (layout.strip_rows - strip_row(layout, 0) - 1) / layout.blocks + 1;

    PieceStream stream(params, shared_base, warp);
    if (!gemm.is_weight_constant)
        wait_for_previous_kernel();
    if (gemm.gain)
        copy_row(params, shared_base + layout.sums, gemm.gain);
#pragma unroll 1
    for (int i = 0; i < params.stages; i++)
        stream.fill(i);
    Multiplier multiplier(params.strip, layout.x_pitch, gemm.m);
    RoundOutput<T> output{params};
    wait_for_previous_kernel();
    output.prepare(0);
    load_x<T>(params, shared_base);

    int piece = warp;
#pragma unroll 1
    for (int first_row = 0;;) {
        const int products = min(layout.round_rows, rows - first_row) * layout.weights;
#pragma unroll 1
        for (int product = 0; product < products; product++, piece -= layout.pieces) {
#pragma unroll 1
            for (; piece < layout.pieces; piece += GEMV_WARPS) {
                multiplier.add(stream.front(),
                               shared_base + layout.x + piece * GEMV_PIECE_STRIPS * ROW_BYTES);
                stream.pop();
            }
            multiplier.store_and_clear(partial_sums(params, product, warp, 0));
        }
        __syncthreads();
        output.finish();
        first_row += layout.round_rows;
        if (first_row >= rows)
            break;
        output.prepare(first_row);
        __syncthreads();
    }
#endif
}

template <class T> GemvKernel select_gemv_kernel(const Gemm &gemm)
{
    if (gemm.m == 1 && gemm.format->kind == AFFINE && gemm.block_size > K_STEP) {
        switch (gemm.format->bits) {
        case 3: return quantized_gemv<OneRowMultiplier<T, 3>>;
        case 5: return quantized_gemv<OneRowMultiplier<T, 5>>;
        case 6: return quantized_gemv<OneRowMultiplier<T, 6>>;
        case 8: return quantized_gemv<OneRowMultiplier<T, 8>>;
        default: return quantized_gemv<OneRowMultiplier<T, 4>>;
        }
    }
    return with_dequantizer<T>(gemm, [](auto *dequantizer) -> GemvKernel {
        return quantized_gemv<RowsMultiplier<std::remove_pointer_t<decltype(dequantizer)>>>;
    });
}

template GemvKernel select_gemv_kernel<ACTIVATION>(const Gemm &gemm);
