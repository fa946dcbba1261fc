/* QuantizedMatMul. A task is one row of panels by a few rows of x. Sums are in f32, and a panel's
 * are made apart before they join the total.
 *
 * Compiled once for each processor, as the function that MULTIPLY names. */
#include "base/arena.h"
#include "cpu/cpu.h"
#include "cpu/decode.h"
#include "cpu/elements.h"

enum { STEP_PAIRS = 4, STEPS = PAIRS / STEP_PAIRS, ROWS_AT_ONCE = 4 };

/* A strip's even and odd outputs. */
typedef Floats Outputs[2];

/* With `x`, adds that one row's products to `out[0]`. Without, writes the weights to `out[input]`.
 */
INLINE void decode_strip(Coding coding, Dtype dtype, const char *strip, StripLayout layout,
                         const float *x, Outputs *out)
{
    Outputs sums[2] = {{{0}}};
    Grid grids[2];
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        UNROLLED
        for (int odd = 0; odd < 2; odd++)
            if (step == 0 || (step * STRIP & (layout.block - 1)) == 0)
                grids[odd] = grid_of(coding, dtype, strip, layout, step >> layout.block / 32, odd);
        Outputs unscaled[2] = {{{0}}};
        for (int lane = 0; lane < LANES; lane += WIDTH) {
            UNROLLED
            for (int i = 0; i < 2 * STEP_PAIRS; i++) {
                int pair = step * STEP_PAIRS + i / 2, second = i % 2, odd = pair % 2;
                int input = PAIR_INPUT(lane, pair) + second;
                Floats code = codes_of(coding, strip, lane, pair, second);
                code = coding.kind == AFFINE ? code - grids[odd].zero : code;
                if (x)
                    unscaled[second][odd] += code * x[input];
                else
                    out[input][odd] = code * grids[odd].scale;
            }
        }
        UNROLLED
        for (int i = 0; i < 4; i++)
            sums[i / 2][i % 2] += unscaled[i / 2][i % 2] * grids[i % 2].scale;
    }
    UNROLLED
    for (int odd = 0; odd < 2; odd++)
        if (x)
            out[0][odd] += sums[0][odd] + sums[1][odd];
}

INLINE void add_rows(Outputs *totals, Outputs weights[PANEL], const float *x, int rows)
{
    Outputs sums[ROWS_AT_ONCE] = {{{0}}};
    for (int input = 0; input < PANEL; input++) {
        UNROLLED
        for (int i = 0; i < 2 * rows; i++)
            sums[i / 2][i % 2] += weights[input][i % 2] * x[i / 2 * PANEL + input];
    }
    UNROLLED
    for (int i = 0; i < 2 * rows; i++)
        totals[i / 2][i % 2] += sums[i / 2][i % 2];
}

static void add_all_rows(Outputs *totals, Outputs weights[PANEL], const float *x, int64_t rows)
{
    int64_t row = 0;
    for (; row + ROWS_AT_ONCE <= rows; row += ROWS_AT_ONCE)
        add_rows(totals + row, weights, x + row * PANEL, ROWS_AT_ONCE);
    for (; row < rows; row++)
        add_rows(totals + row, weights, x + row * PANEL, 1);
}

typedef struct Tile {
    const CpuJob *job;
    int64_t top, rows, column;
    Outputs totals[STRIPS][TASK_ROWS];
} Tile;

INLINE void multiply_tile(Coding coding, Tile *tile)
{
    const Product *product = tile->job->product;
    StripLayout layout = strips_of(product);
    int64_t panels = divide_up(product->k, PANEL);
    const char *strip =
        (const char *)product->weight + tile->column * panels * STRIPS * layout.size;
    for (int64_t panel = 0; panel < panels; panel++) {
        const float *x = tile->job->x + (panel * product->m + tile->top) * PANEL;
        for (int i = 0; i < STRIPS; i++, strip += layout.size) {
            if (tile->rows == 1) {
                decode_strip(coding, product->scale_dtype, strip, layout, x, tile->totals[i]);
            } else {
                Outputs weights[PANEL];
                decode_strip(coding, product->scale_dtype, strip, layout, NULL, weights);
                add_all_rows(tile->totals[i], weights, x, tile->rows);
            }
        }
    }
}

static void multiply_in_format(const Format *format, Tile *tile)
{
    switch (format->kind) {
    case MXFP4:
    case NVFP4: multiply_tile((Coding){NVFP4, 4}, tile); return;
    case MXFP8: multiply_tile((Coding){MXFP8, 8}, tile); return;
    case AFFINE: break;
    }
    switch (format->bits) {
    case 3: multiply_tile((Coding){AFFINE, 3}, tile); return;
    case 4: multiply_tile((Coding){AFFINE, 4}, tile); return;
    case 5: multiply_tile((Coding){AFFINE, 5}, tile); return;
    case 6: multiply_tile((Coding){AFFINE, 6}, tile); return;
    default: multiply_tile((Coding){AFFINE, 8}, tile); return;
    }
}

void MULTIPLY(void *job, size_t index)
{
    Tile tile = {job};
    const Product *product = tile.job->product;
    int64_t columns = divide_up(product->n, PANEL);
    tile.column = (int64_t)index % columns;
    tile.top = (int64_t)index / columns * TASK_ROWS;
    tile.rows = MIN(TASK_ROWS, product->m - tile.top);
    multiply_in_format(product->format, &tile);

    for (int64_t i = 0, output = tile.column * PANEL; i < PANEL && output < product->n;
         i++, output++) {
        float bias = product->bias ? load_float(product->dtype, product->bias, output) : 0;
        for (int64_t row = 0; row < tile.rows; row++)
            store_float(product->dtype, product->y, (tile.top + row) * product->n + output,
                        tile.totals[i / STRIP][row][i % 2][i % STRIP / 2] * product->factor + bias);
    }
}
