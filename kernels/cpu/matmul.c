/* QuantizedMatMul. A task is one row of panels by a few rows of x. Sums are in f32, and a panel's
 * are made apart before they join the total.
 *
 * Compiled once for each processor, as the function that MULTIPLY names. */
#include "base/arena.h"
#include "cpu/cpu.h"
#include "cpu/decode.h"
#include "cpu/elements.h"

/* Enough independent sums to keep two multiply-add units busy. */
enum { STEP_PAIRS = 4, STEPS = PAIRS / STEP_PAIRS, CHAINS = 4, ROWS_AT_ONCE = 8 / PARTS };

typedef Floats Outputs[PARTS];

/* With `x`, adds that one row's products to `out[0]`. Without, writes the weights to `out[input]`.
 */
INLINE void decode_strip(Coding coding, Dtype dtype, const char *strip, StripLayout layout,
                         const float *x, Outputs *out)
{
    Outputs sums = {{0}};
    Grid grids[PARTS];
    UNROLLED
    for (int step = 0; step < STEPS; step++) {
        UNROLLED
        for (int part = 0; part < PARTS; part++)
            if (step == 0 || (step * STRIP & (layout.block - 1)) == 0)
                grids[part] =
                    grid_of(coding, dtype, strip, layout, step >> layout.block / 32, part);
        Floats unscaled[CHAINS] = {{0}};
        for (size_t lane = 0; lane < LANES; lane += SAME_INPUTS) {
            UNROLLED
            for (int i = 0; i < 4 * PARTS; i++) {
                int part = i % PARTS, second = i / PARTS % 2,
                    pair = step * STEP_PAIRS + i / PARTS / 2 * 2;
                size_t input = PAIR_INPUT(lane, (size_t)pair) + (size_t)second;
                Floats code = codes_of(coding, strip + 4 * lane, pair, second, part);
                code = coding.kind == AFFINE ? code - grids[part].zero : code;
                if (x)
                    unscaled[i % CHAINS] += code * x[input];
                else
                    out[input][part] = code * grids[part].scale;
            }
        }
        UNROLLED
        for (int i = 0; i < CHAINS / 2; i++)
            sums[i % PARTS] += (unscaled[i] + unscaled[i + CHAINS / 2]) * grids[i % PARTS].scale;
    }
    UNROLLED
    for (int part = 0; part < PARTS; part++)
        if (x)
            out[0][part] += sums[part];
}

INLINE void add_rows(Outputs *totals, Outputs weights[PANEL], const float *x, int rows)
{
    Outputs sums[ROWS_AT_ONCE] = {{{0}}};
    for (int input = 0; input < PANEL; input++) {
        UNROLLED
        for (int i = 0; i < PARTS * rows; i++)
            sums[i / PARTS][i % PARTS] += weights[input][i % PARTS] * x[i / PARTS * PANEL + input];
    }
    UNROLLED
    for (int i = 0; i < PARTS * rows; i++)
        totals[i / PARTS][i % PARTS] += sums[i / PARTS][i % PARTS];
}

static void add_all_rows(Outputs *totals, Outputs weights[PANEL], const float *x, int64_t rows)
{
    int64_t row = 0;
    for (; row + ROWS_AT_ONCE <= rows; row += ROWS_AT_ONCE)
        add_rows(totals + row, weights, x + row * PANEL, ROWS_AT_ONCE);
    for (; row + 2 <= rows; row += 2)
        add_rows(totals + row, weights, x + row * PANEL, 2);
    if (row < rows)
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
    case NVFP4: multiply_tile((Coding){.kind = NVFP4, .bits = 4}, tile); return;
    case MXFP8: multiply_tile((Coding){.kind = MXFP8, .bits = 8}, tile); return;
    case AFFINE: break;
    }
    switch (format->bits) {
    case 3: multiply_tile((Coding){.kind = AFFINE, .bits = 3}, tile); return;
    case 4: multiply_tile((Coding){.kind = AFFINE, .bits = 4}, tile); return;
    case 5: multiply_tile((Coding){.kind = AFFINE, .bits = 5}, tile); return;
    case 6: multiply_tile((Coding){.kind = AFFINE, .bits = 6}, tile); return;
    default: multiply_tile((Coding){.kind = AFFINE, .bits = 8}, tile); return;
    }
}

void MULTIPLY(void *job, size_t index)
{
    Tile tile;
    tile.job = job;
    const Product *product = tile.job->product;
    int64_t columns = divide_up(product->n, PANEL);
    tile.column = (int64_t)index % columns;
    tile.top = (int64_t)index / columns * TASK_ROWS;
    tile.rows = MIN(TASK_ROWS, product->m - tile.top);
    for (int strip = 0; strip < STRIPS; strip++)
        memset(tile.totals[strip], 0, (size_t)tile.rows * sizeof(Outputs));
    multiply_in_format(product->format, &tile);

    for (int64_t i = 0, output = tile.column * PANEL; i < PANEL && output < product->n;
         i++, output++) {
        int64_t place = i % 2 * SAME_INPUTS + i % STRIP / 2;
        float bias = product->bias ? load_float(product->dtype, product->bias, output) : 0;
        for (int64_t row = 0; row < tile.rows; row++)
            store_float(
                product->dtype, product->y, (tile.top + row) * product->n + output,
                tile.totals[i / STRIP][row][place / WIDTH][place % WIDTH] * product->factor + bias);
    }
}
