/* QuantizedMatMul on the CPU. A task computes one tile of y, of up to TILE_M rows by 64 outputs,
 * over all of K. Sums are in f32. Each panel is summed from zero and then added to the total, which
 * keeps the rounding error of a long K small.
 *
 * Compiled once for each instruction set, as the function that MATMUL_TASK names. */
#include "cpu/dequantize.h"
#include "cpu/elements.h"
#include "cpu/tasks.h"
#include "min_max.h"

/* Enough independent accumulators to keep two FMA units busy, for one row of x and for several. */
enum { GEMV_ACCUMULATORS = 4, MICROKERNEL_ROWS = 8 / PARTS };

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

typedef struct Tile {
    const CpuTasks *tasks;
    int64_t first_m, rows;
    int64_t n_tile; /* its first output is 64 times this */
    StripVector totals[STRIPS][TILE_M];
} Tile;

INLINE void accumulate_tile(StaticFormat format, Tile *tile)
{
    const Gemm *gemm = tile->tasks->gemm;
    StripLayout layout = gemm_strip_layout(gemm);
    int64_t panels = divide_up(gemm->k, PANEL);
    const char *strip = (const char *)gemm->weight + tile->n_tile * panels * STRIPS * layout.size;
    for (int64_t panel = 0; panel < panels; panel++) {
        const float *x = tile->tasks->packed_x + (panel * gemm->m + tile->first_m) * PANEL;
        for (int i = 0; i < STRIPS; i++) {
            if (tile->rows == 1) {
                gemv_strip(format, gemm->scale_dtype, strip, layout, x, tile->totals[i]);
            } else {
                StripVector weights[PANEL];
                dequantize_strip(format, gemm->scale_dtype, strip, layout, weights);
                gemm_strip(tile->totals[i], weights, x, tile->rows);
            }
            strip += layout.size;
        }
    }
}

static void accumulate_tile_in_format(const Format *format, Tile *tile)
{
    switch (format->kind) {
    case MXFP4: /* is stored like NVFP4, but for its block size */
    case NVFP4: accumulate_tile((StaticFormat){.kind = NVFP4, .bits = 4}, tile); return;
    case MXFP8: accumulate_tile((StaticFormat){.kind = MXFP8, .bits = 8}, tile); return;
    case AFFINE: break;
    }
    switch (format->bits) {
    case 3: accumulate_tile((StaticFormat){.kind = AFFINE, .bits = 3}, tile); return;
    case 4: accumulate_tile((StaticFormat){.kind = AFFINE, .bits = 4}, tile); return;
    case 5: accumulate_tile((StaticFormat){.kind = AFFINE, .bits = 5}, tile); return;
    case 6: accumulate_tile((StaticFormat){.kind = AFFINE, .bits = 6}, tile); return;
    default: accumulate_tile((StaticFormat){.kind = AFFINE, .bits = 8}, tile); return;
    }
}

/* The epilogue: y = totals * factor + bias. */
INLINE void store_tile(const Gemm *gemm, const Tile *tile)
{
    int64_t first_n = tile->n_tile * PANEL;
    for (int64_t i = 0; i < PANEL && first_n + i < gemm->n; i++) {
        int64_t n = first_n + i;
        /* A StripVector has the even outputs first. */
        int64_t element = i % 2 * LANES_PER_INPUT + i % STRIP / 2;
        float bias = gemm->bias ? load_float(gemm->dtype, gemm->bias, n) : 0;
        for (int64_t row = 0; row < tile->rows; row++) {
            float total =
                tile->totals[i / STRIP][row][element / VECTOR_WIDTH][element % VECTOR_WIDTH];
            store_float(gemm->dtype, gemm->y, (tile->first_m + row) * gemm->n + n,
                        total * gemm->factor + bias);
        }
    }
}

void MATMUL_TASK(void *tasks, size_t index)
{
    /* An initializer would clear all of `totals`, of which a small M uses little. */
    Tile tile;
    tile.tasks = tasks;
    const Gemm *gemm = tile.tasks->gemm;
    int64_t n_tiles = divide_up(gemm->n, PANEL);
    tile.n_tile = (int64_t)index % n_tiles;
    tile.first_m = (int64_t)index / n_tiles * TILE_M;
    tile.rows = MIN(TILE_M, gemm->m - tile.first_m);
    for (int strip = 0; strip < STRIPS; strip++)
        memset(tile.totals[strip], 0, (size_t)tile.rows * sizeof(StripVector));

    accumulate_tile_in_format(gemm->format, &tile);
    store_tile(gemm, &tile);
}
