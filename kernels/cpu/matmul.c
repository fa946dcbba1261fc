/* Weights of any format times activations in f32. Each panel is summed from zero and then added to
 * the total, which keeps the rounding error of a long K small. */
#include "cpu/dequantize.h"
#include "cpu/instruction_sets.h"
#include "min_max.h"

/* Enough independent accumulators to keep two FMA units busy, for one row of x and for several. */
enum { GEMV_ACCUMULATORS = MAX(4, 2 * PARTS), MICROKERNEL_ROWS = MAX(4, 8 / PARTS) };

/* Of the 16 inputs in a step of K, each group of eight lanes holds four. */
enum { INPUTS_PER_LANE = K_STEP / (LANES / LANES_PER_INPUT) };

/* A float for each of a strip's 16 outputs, in the order of dequantize.h. */
typedef Floats StripVector[PARTS];

/* The loop that gemv_strip() and dequantize_strip() share. `x` is NULL for the second. */
INLINE void walk_strip(StaticFormat format, Dtype scale_dtype, const char *strip,
                       StripLayout layout, const float *x, StripVector *out)
{
    StripVector sums = {{0}};
    QuantParams params[PARTS];
    UNROLLED
    for (int step = 0; step < K_STEPS; step++) {
        /* A step that starts a block loads its scales and zero points. */
        UNROLLED
        for (int part = 0; part < PARTS; part++)
            if (step == 0 || (step * K_STEP & (layout.block - 1)) == 0)
                params[part] = load_quant_params(format, scale_dtype, strip, layout,
                                                 BLOCK_OF_STEP(step, layout.block), part);
        /* A step has one scale, so it is applied once, to the sum. Accumulator i belongs to part
         * i % PARTS. */
        Floats unscaled[GEMV_ACCUMULATORS] = {{0}};
        for (size_t lane = 0; lane < LANES; lane += LANES_PER_INPUT) {
            UNROLLED
            for (int i = 0; i < INPUTS_PER_LANE * PARTS; i++) {
                int part = i % PARTS, in_pair = i / PARTS % 2;
                int even_pair = step * PAIRS_PER_STEP + i / PARTS / 2 * 2;
                size_t input = PAIR_INPUT(lane, (size_t)even_pair) + (size_t)in_pair;
                Floats codes =
                    load_codes(format, strip + WORD_BYTES * lane, even_pair, in_pair, part);
                if (format.kind == AFFINE)
                    codes -= params[part].zero_point;
                if (x)
                    unscaled[i % GEMV_ACCUMULATORS] += codes * x[input];
                else
                    out[input][part] = codes * params[part].scale;
            }
        }
        UNROLLED
        for (int i = 0; i < GEMV_ACCUMULATORS / 2; i++)
            sums[i % PARTS] +=
                (unscaled[i] + unscaled[i + GEMV_ACCUMULATORS / 2]) * params[i % PARTS].scale;
    }
    UNROLLED
    for (int part = 0; part < PARTS; part++)
        if (x)
            out[0][part] += sums[part];
}

/* *total += strip @ x, for one row of x. The weights never leave the registers. */
INLINE void gemv_strip(StaticFormat format, Dtype scale_dtype, const char *strip,
                       StripLayout layout, const float *x, StripVector *total)
{
    walk_strip(format, scale_dtype, strip, layout, x, total);
}

/* Writes the weights of each of the strip's 64 inputs. */
INLINE void dequantize_strip(StaticFormat format, Dtype scale_dtype, const char *strip,
                             StripLayout layout, StripVector weights[PANEL])
{
    walk_strip(format, scale_dtype, strip, layout, NULL, weights);
}

/* totals[rows] += x[rows][64] @ weights. `rows` is a constant, so the sums stay in registers. */
INLINE void microkernel(StripVector *totals, StripVector weights[PANEL], const float *x, int rows)
{
    StripVector sums[MICROKERNEL_ROWS] = {{{0}}};
    for (int input = 0; input < PANEL; input++) {
        UNROLLED
        for (int i = 0; i < PARTS * rows; i++) {
            int row = i / PARTS, part = i % PARTS;
            sums[row][part] += weights[input][part] * x[row * PANEL + input];
        }
    }
    UNROLLED
    for (int i = 0; i < PARTS * rows; i++)
        totals[i / PARTS][i % PARTS] += sums[i / PARTS][i % PARTS];
}

/* The same for any number of rows. */
static void gemm_strip(StripVector *totals, StripVector weights[PANEL], const float *x,
                       int64_t rows)
{
    int64_t row = 0;
    for (; row + MICROKERNEL_ROWS <= rows; row += MICROKERNEL_ROWS)
        microkernel(totals + row, weights, x + row * PANEL, MICROKERNEL_ROWS);
    for (; row + 2 <= rows; row += 2)
        microkernel(totals + row, weights, x + row * PANEL, 2);
    if (row < rows)
        microkernel(totals + row, weights, x + row * PANEL, 1);
}

INLINE void multiply_in_format(StaticFormat format, const CpuTasks *tasks, Tile tile,
                               const void *weight, TileSums *sums)
{
    const Gemm *gemm = tasks->gemm;
    StripLayout layout = gemm_strip_layout(gemm);
    int64_t panels = divide_up(gemm->k, PANEL);
    const char *strip = (const char *)weight + tile.n_tile * panels * STRIPS * layout.size;
    for (int64_t panel = 0; panel < panels; panel++) {
        const float *x = (const float *)tasks->packed_x + (panel * gemm->m + tile.first_m) * PANEL;
        for (int i = 0; i < STRIPS; i++) {
            StripVector *totals = (StripVector *)sums->at[i];
            if (tile.rows == 1) {
                gemv_strip(format, gemm->scale_dtype, strip, layout, x, totals);
            } else {
                StripVector weights[PANEL];
                dequantize_strip(format, gemm->scale_dtype, strip, layout, weights);
                gemm_strip(totals, weights, x, tile.rows);
            }
            strip += layout.size;
        }
    }
}

void FOR_THIS_SET(multiply)(const CpuTasks *tasks, Tile tile, const void *weight, TileSums *sums)
{
    const Format *format = tasks->gemm->format;
    switch (format->kind) {
    case MXFP4: /* is stored like NVFP4, but for its block size */
    case NVFP4: multiply_in_format((StaticFormat){NVFP4, 4}, tasks, tile, weight, sums); return;
    case MXFP8: multiply_in_format((StaticFormat){MXFP8, 8}, tasks, tile, weight, sums); return;
    case AFFINE: break;
    }
    switch (format->bits) {
    case 3: multiply_in_format((StaticFormat){AFFINE, 3}, tasks, tile, weight, sums); return;
    case 4: multiply_in_format((StaticFormat){AFFINE, 4}, tasks, tile, weight, sums); return;
    case 5: multiply_in_format((StaticFormat){AFFINE, 5}, tasks, tile, weight, sums); return;
    case 6: multiply_in_format((StaticFormat){AFFINE, 6}, tasks, tile, weight, sums); return;
    default: multiply_in_format((StaticFormat){AFFINE, 8}, tasks, tile, weight, sums); return;
    }
}
