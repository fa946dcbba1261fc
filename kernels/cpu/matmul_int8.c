/* Integer weights times activations that were rounded to int8. A dot product multiplies four codes
 * of each output by four inputs and adds them up. Each block's sum then gets its zero point and
 * both scales:
 *
 *     scale * scale of x * (sum(code * x) - zero point * sum(x))
 *
 * A lane has four codes of an output in each step of K, in two pairs. As bytes they come in the
 * order 2t, 2t + 8, 2t + 1, 2t + 9, which for 4-bit codes takes one shift and one mask. */
#include "cpu/dequantize.h"
#include "cpu/dot_product.h"
#include "cpu/instruction_sets.h"

enum { QUAD = 4, QUADS_PER_STEP = K_STEP / QUAD, CACHE_LINE = 64 };
/* The processor's own prefetching stops at the end of each page. */
enum { PREFETCH_DISTANCE = 4096 };

/* A plane's word of eight lanes, shifted so that every output's field lies where the even one's is.
 */
INLINE Words load_plane_word(const char *plane, int width, int pair, int part)
{
    return spread_lanes(plane + (ptrdiff_t)PLANE_WORD(width, pair) * WORD_STRIDE, part) >>
           OUTPUT_PARITY(part) * (uint32_t)width;
}

/* One plane's bits of an even pair, moved to bit `to` of each half of the word. */
INLINE Words load_pair(const char *plane, int width, int pair, int to, int part)
{
    const uint32_t both_halves = 0x10001;
    Words words = load_plane_word(plane, width, pair, part);
    int from = PLANE_SHIFT(width, pair);
    return (from > to ? words >> (from - to) : words << (to - from)) &
           ((1U << width) - 1) * both_halves << to;
}

/* One plane's bits of the four codes of a step, at bit `to` of each byte. */
INLINE Words load_plane_quad(const char *plane, int width, int step, int to, int part)
{
    const uint32_t low_nibbles = 0x0f0f0f0f;
    int pair = step * PAIRS_PER_STEP;
    if (width == 4)
        return load_plane_word(plane, width, pair, part) & low_nibbles;
    return load_pair(plane, width, pair, to, part) |
           load_pair(plane, width, pair + 2, to + 8, part);
}

/* `lanes` is the first word of eight lanes. */
INLINE Words load_quad(int bits, const char *lanes, int step, int part)
{
    int low_bits = LOW_PLANE_BITS(bits);
    Words codes = load_plane_quad(lanes, low_bits, step, 0, part);
    if (bits > low_bits)
        codes |= load_plane_quad(lanes + (ptrdiff_t)low_bits * WORD_STRIDE, bits - low_bits, step,
                                 low_bits, part);
    return codes;
}

/* The constants that the code is specialized for. */
typedef struct Form {
    int bits, steps_per_block;
} Form;

/* The block is unpacked once, for all rows. */
INLINE void multiply_block(Form form, const char *strip, int block, int part, QuantParams params,
                           const RoundedPanel *x, int64_t rows, float (*sums)[STRIP])
{
    const int quads = form.steps_per_block * QUADS_PER_STEP;
    Words codes[PANEL / QUAD];
    params.zero_point -= (float)CODE_OFFSET(form.bits);
    UNROLLED
    for (int i = 0; i < quads; i++)
        codes[i] = load_quad(form.bits,
                             strip + (size_t)(i % QUADS_PER_STEP) * LANES_PER_INPUT * WORD_BYTES,
                             block * form.steps_per_block + i / QUADS_PER_STEP, part);
    for (int64_t row = 0; row < rows; row++) {
        Ints products = {0};
        UNROLLED
        for (int i = 0; i < quads; i++) {
            int32_t inputs;
            memcpy(&inputs, x[row].codes + (ptrdiff_t)(block * quads + i) * QUAD, sizeof inputs);
            products = add_products(products, codes[i], inputs, form.bits);
        }
        ((Floats *)sums[row])[part] +=
            (integers_to_floats((Words)products) - params.zero_point * x[row].sums[block]) *
            (params.scale * x[row].scales[block]);
    }
}

INLINE void multiply_in_form(Form form, const CpuTasks *tasks, Tile tile, const void *weight,
                             TileSums *sums)
{
    const Gemm *gemm = tasks->gemm;
    const StaticFormat format = {.kind = AFFINE, .bits = form.bits};
    const StripLayout layout = gemm_strip_layout(gemm);
    const Dtype scale_dtype = gemm->scale_dtype;
    const int64_t strips = divide_up(gemm->k, PANEL) * STRIPS;
    const char *strip = (const char *)weight + tile.n_tile * strips * layout.size;
    for (int64_t i = 0; i < strips; i++, strip += layout.size) {
        const RoundedPanel *x =
            (const RoundedPanel *)tasks->packed_x + i / STRIPS * gemm->m + tile.first_m;
        for (int line = 0; line < layout.size; line += CACHE_LINE)
            __builtin_prefetch(strip + PREFETCH_DISTANCE + line);
        UNROLLED
        for (int j = 0; j < K_STEPS / form.steps_per_block * PARTS; j++) {
            int block = j / PARTS, part = j % PARTS;
            multiply_block(form, strip, block, part,
                           load_quant_params(format, scale_dtype, strip, layout, block, part), x,
                           tile.rows, sums->at[i % STRIPS]);
        }
    }
}

INLINE void multiply_in_width(int bits, const CpuTasks *tasks, Tile tile, const void *weight,
                              TileSums *sums)
{
    switch (tasks->gemm->block_size / K_STEP) {
    case 1: multiply_in_form((Form){bits, 1}, tasks, tile, weight, sums); return;
    case 2: multiply_in_form((Form){bits, 2}, tasks, tile, weight, sums); return;
    default: multiply_in_form((Form){bits, K_STEPS}, tasks, tile, weight, sums); return;
    }
}

void FOR_THIS_SET(multiply_int8)(const CpuTasks *tasks, Tile tile, const void *weight,
                                 TileSums *sums)
{
    switch (tasks->gemm->format->bits) {
    case 3: multiply_in_width(3, tasks, tile, weight, sums); return;
    case 4: multiply_in_width(4, tasks, tile, weight, sums); return;
    case 5: multiply_in_width(5, tasks, tile, weight, sums); return;
    case 6: multiply_in_width(6, tasks, tile, weight, sums); return;
    default: multiply_in_width(8, tasks, tile, weight, sums); return;
    }
}
