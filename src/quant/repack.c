#include "quant/repack.h"

#include "quant/bits.h"
#include "quant/quantize.h"
#include "weights/rearrange.h"

#include <string.h>

typedef struct Panels {
    Family family;
    Packed weight;
    const Family *source;             /* that makes all the parts in one go, or NULL */
    const Tensor *rows[PACKED_PARTS]; /* the parts as bytes [N, row size] */
    StripLayout strip;
    int64_t blocks, columns; /* along K; the columns are of panels */
} Panels;

/* The exponent of a power of two in f32. */
static uint8_t e8m0_of(const uint8_t *scale)
{
    enum { F32_MANTISSA_BITS = 23 };
    uint32_t bits;
    memcpy(&bits, scale, sizeof bits);
    return (uint8_t)(bits >> F32_MANTISSA_BITS);
}

/* One plane of a row's codes in a panel. */
static inline void place_plane(uint8_t *plane, int output, const uint8_t *codes, int low_bits,
                               int width)
{
    uint32_t mask = ((1U << width) - 1) * 0x00010001; /* a code in each half of a word */
    for (int lane = output / 2; lane < LANES; lane += STRIP / 2) {
        for (int pair = output % 2; pair < PAIRS; pair += 2) {
            const uint8_t *two = codes + PAIR_INPUT(lane, pair);
            uint32_t word, both = (two[0] | (uint32_t)two[1] << 16) >> low_bits & mask;
            uint8_t *place = plane + (ptrdiff_t)(PLANE_WORD(width, pair) * LANES + lane) * 4;
            memcpy(&word, place, sizeof word);
            word |= both << PLANE_SHIFT(width, pair);
            memcpy(place, &word, sizeof word);
        }
    }
}

/* With constant widths, the divisions become shifts. */
static void place_codes(uint8_t *strip, int output, const uint8_t *codes, int bits)
{
    int low = LOW_PLANE_BITS(bits);
    uint8_t *high = strip + (ptrdiff_t)low * LANES * 4;
    if (low == 8)
        place_plane(strip, output, codes, 0, 8);
    else if (low == 4)
        place_plane(strip, output, codes, 0, 4);
    else
        place_plane(strip, output, codes, 0, 2);
    if (bits - low == 2)
        place_plane(high, output, codes, low, 2);
    else if (bits - low == 1)
        place_plane(high, output, codes, low, 1);
}

/* A row with its codes and zero points unpacked. Codes run to the end of the last panel. */
typedef struct Unpacked {
    uint8_t *codes, *zeros;
    const uint8_t *scales;
} Unpacked;

/* The scales and zero points of a row's codes in the strip that starts at input `first`. */
static void place_scales(const Panels *panels, Unpacked row, int64_t first, uint8_t *strip,
                         int output)
{
    const Packed *weight = &panels->weight;
    FormatKind kind = weight->format->kind;
    StripLayout layout = panels->strip;
    size_t scale_size = dtype_bits(weight->parts[SCALES]->dtype) / 8, index = (size_t)output;
    uint8_t *scales = strip + layout.scales, *zeros = strip + layout.zeros;
    for (int64_t input = first; input < MIN(first + PANEL, weight->k); input += layout.block) {
        size_t block = (size_t)(input / weight->block_size);
        const uint8_t *scale = row.scales + block * scale_size;
        if (kind == AFFINE) {
            memcpy(scales + index * scale_size, scale, scale_size);
            zeros[index] = row.zeros[block];
        } else {
            scales[index] = kind == MXFP8 ? e8m0_of(scale) : *scale;
        }
        index += STRIP;
    }
}

/* `strip` is the row's strip in the first panel, and `output` its place within that. */
static void place_row(const Panels *panels, Unpacked row, uint8_t *strip, int output)
{
    for (int64_t first = 0; first < panels->weight.k; first += PANEL) {
        place_codes(strip, output, row.codes + first, panels->weight.format->bits);
        place_scales(panels, row, first, strip, output);
        strip += (ptrdiff_t)STRIPS * panels->strip.size;
    }
}

static bool read_parts(const Panels *panels, int64_t first, int64_t count, bool is_final,
                       char *in[FAMILY_SIZE], Arena *arena, Error *err)
{
    const Family *source = panels->source;
    if (source) {
        for (int i = 0; i < source->count; i++)
            in[i] = arena_alloc(arena, (size_t)count, tensor_box(source->members[i]).stride[0]);
        return source->make_rows(source, first, count, in, is_final, err);
    }
    bool ok = true;
    for (int i = 0; ok && i < PACKED_PARTS && panels->rows[i]; i++) {
        const Tensor *rows = tensor_rows(arena, panels->rows[i], first, count);
        in[i] = arena_alloc(arena, rows->size, 1);
        ok = tensor_load(rows, in[i], err);
    }
    return ok;
}

static const uint8_t *row_of(const Panels *panels, char *const in[FAMILY_SIZE], int part,
                             int64_t row)
{
    return (const uint8_t *)in[part] + row * panels->rows[part]->dims[1];
}

static bool make_panels(const Family *family, int64_t first, int64_t count,
                        char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    const Panels *panels = (const Panels *)family;
    const Packed *weight = &panels->weight;
    int64_t rows = MIN(count * PANEL, weight->n - first * PANEL);
    int64_t row_size = panels->columns * STRIPS * panels->strip.size;
    memset(out[0], 0, (size_t)(count * row_size));

    Arena arena = {0};
    char *in[FAMILY_SIZE] = {NULL};
    bool ok = read_parts(panels, first * PANEL, rows, is_final, in, &arena, err);
    Unpacked row = {.codes = NEW(&arena, uint8_t, (size_t)panels->columns * PANEL),
                    .zeros = NEW(&arena, uint8_t, (size_t)panels->blocks)};
    int default_zero_point = 1 << (weight->bits - 1);
    memset(row.zeros, default_zero_point, (size_t)panels->blocks);
    for (int64_t i = 0; ok && i < rows; i++) {
        unpack_codes(row.codes, row_of(panels, in, CODES, i), (size_t)weight->k, weight->bits);
        if (in[ZERO_POINTS])
            unpack_codes(row.zeros, row_of(panels, in, ZERO_POINTS, i), (size_t)panels->blocks,
                         weight->bits);
        row.scales = row_of(panels, in, SCALES, i);
        place_row(panels, row,
                  (uint8_t *)out[0] + i / PANEL * row_size + i % PANEL / STRIP * panels->strip.size,
                  (int)(i % STRIP));
    }
    arena_free(&arena);
    return ok;
}

static Dtype scale_dtype(const Packed *weight)
{
    switch (weight->format->kind) {
    case AFFINE: return weight->dtype;
    case MXFP8: return F32;
    default: return U8;
    }
}

const Tensor *tensor_panels(Arena *arena, const Packed *weight)
{
    FormatKind kind = weight->format->kind;
    int64_t blocks = divide_up(weight->k, weight->block_size);
    Panels *panels = NEW(arena, Panels, 1);
    *panels = (Panels){.family = {.make_rows = make_panels},
                       .weight = *weight,
                       .strip = strip_layout(weight->format, panel_block(weight),
                                             (int)dtype_bits(weight->dtype) / 8),
                       .blocks = blocks,
                       .columns = divide_up(weight->k, PANEL)};
    const Dtype dtypes[PACKED_PARTS] = {
        [CODES] = kind == MXFP8 ? F8E4M3 : U8, [SCALES] = scale_dtype(weight), [ZERO_POINTS] = U8};
    int64_t row_codes = kind == AFFINE ? blocks * weight->block_size : weight->k;
    const int64_t row_bits[PACKED_PARTS] = {[CODES] = row_codes * weight->bits,
                                            [SCALES] = blocks * dtype_bits(dtypes[SCALES]),
                                            [ZERO_POINTS] = blocks * weight->bits};
    const Tensor *codes = weight->parts[CODES];
    panels->source = codes->recipe == RECIPE_MEMBER ? codes->member.family : NULL;
    for (int i = 0; i < PACKED_PARTS; i++) {
        const Tensor *part = weight->parts[i];
        const int64_t dims[] = {weight->n, divide_up(row_bits[i], 8)};
        if (part && (part->dtype != dtypes[i] || (int64_t)part->size != count_elements(2, dims)))
            return NULL;
        panels->rows[i] = part ? tensor_view(arena, part, U8, 2, dims) : NULL;
        if (panels->source && panels->source->members[i] != part)
            panels->source = NULL;
    }
    family_add(arena, &panels->family, U8, 3,
               (int64_t[]){divide_up(weight->n, PANEL), panels->columns,
                           (int64_t)STRIPS * panels->strip.size});
    return panels->family.members[0];
}
