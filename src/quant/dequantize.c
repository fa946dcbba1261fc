#include "quant/dequantize.h"

#include "abi/half.h"
#include "quant/bits.h"
#include "quant/minifloat.h"
#include "weights/rearrange.h"

#include <limits.h>

enum { CODE_VALUES = 1 << CHAR_BIT, E8M0_BIAS = 127 };

static const Tensor *as_bytes(Arena *arena, const Tensor *tensor)
{
    return tensor ? tensor_view(arena, tensor, U8, 1, (int64_t[]){(int64_t)tensor->size}) : NULL;
}

/* NULL on failure. */
static uint8_t *load_bytes(const Tensor *bytes, int64_t first, int64_t end, Arena *arena,
                           Error *err)
{
    Box range = tensor_box(bytes);
    range.start[0] = first;
    range.extent[0] = end - first;
    uint8_t *loaded = NEW(arena, uint8_t, (size_t)range.extent[0]);
    return tensor_read(bytes, &range, loaded, err) ? loaded : NULL;
}

static float *row_in(const Box *box, char *out, int64_t row)
{
    return (float *)(void *)(out + (size_t)row * box->stride[0]);
}

/* What each code of a type stands for. */
static void tabulate_codes(float values[CODE_VALUES], Dtype dtype, int bits)
{
    bool is_signed = dtype == I2 || dtype == I4 || dtype == I8;
    for (int code = 0; code < 1 << bits; code++) {
        if (dtype == F4E2M1 || dtype == F8E4M3)
            values[code] = small_float_value(dtype, (uint8_t)code);
        else
            values[code] = (float)(is_signed && code >> (bits - 1) ? code - (1 << bits) : code);
    }
}

static float float_at(Dtype dtype, const uint8_t *elements, int64_t index)
{
    switch (dtype) {
    case F8E4M3: return small_float_value(dtype, elements[index]);
    case F8E8M0: return ldexpf(1, elements[index] - E8M0_BIAS);
    default: return (float)number_load(dtype, elements, (size_t)index).f;
    }
}

/* ---- Streams of codes and scales ---- */

typedef struct Decoding {
    Coded coded; /* its parts as bytes */
    Dtype zero_point_dtype, offset_dtype;
    float values[CODE_VALUES];
} Decoding;

/* Some rows of a stream whose elements have `bits` bits each. */
typedef struct Stream {
    const uint8_t *bytes;
    int64_t first; /* the index of the element that they start with; a multiple of 8 */
    int bits;
} Stream;

static bool load_stream(const Tensor *bytes, int bits, int64_t first, int64_t end, Arena *arena,
                        Stream *stream, Error *err)
{
    *stream = (Stream){.first = first / CHAR_BIT * CHAR_BIT, .bits = bits};
    if (!bytes)
        return true;
    stream->bytes = load_bytes(bytes, stream->first * bits / CHAR_BIT,
                               divide_up(end * bits, CHAR_BIT), arena, err);
    return stream->bytes != NULL;
}

/* Unpacks from element `first` on, into room for `count` + 8 codes. Returns where that one is. */
static const uint8_t *unpack_from(Stream stream, int64_t first, int64_t count, uint8_t *room)
{
    int64_t skipped = first % CHAR_BIT;
    unpack_codes(room, stream.bytes + (first - skipped - stream.first) * stream.bits / CHAR_BIT,
                 (size_t)(skipped + count), stream.bits);
    return room + skipped;
}

typedef struct Streams {
    Stream codes, scales, zero_points, offsets;
} Streams;

static float zero_point_at(const Decoding *decoding, Stream stream, int64_t index)
{
    uint8_t room[CHAR_BIT + 1];
    if (!stream.bytes)
        return decoding->coded.default_zero_point;
    if (dtype_is_float(decoding->zero_point_dtype))
        return float_at(decoding->zero_point_dtype, stream.bytes, index - stream.first);
    return decoding->values[*unpack_from(stream, index, 1, room)];
}

static void decode_row(const Decoding *decoding, const Streams *streams, int64_t row,
                       const Box *box, uint8_t *room, float *out)
{
    const Coded *coded = &decoding->coded;
    int64_t first = box->start[1], end = first + box->extent[1];
    int64_t block_row = row / coded->block_rows;
    int64_t blocks = divide_up(coded->columns, coded->block_columns);
    const uint8_t *codes =
        unpack_from(streams->codes, row * coded->codes_per_row + first, end - first, room);
    for (int64_t column = first; column < end;) {
        int64_t block = column / coded->block_columns, index = block_row * blocks + block;
        float scale = coded->global_scale * float_at(coded->scale_dtype, streams->scales.bytes,
                                                     index - streams->scales.first);
        float zero = zero_point_at(decoding, streams->zero_points,
                                   block_row * coded->zero_points_per_row + block);
        float offset = streams->offsets.bytes
                           ? float_at(decoding->offset_dtype, streams->offsets.bytes,
                                      index - streams->offsets.first)
                           : 0;
        for (int64_t stop = MIN(end, (block + 1) * coded->block_columns); column < stop; column++)
            out[column - first] = (decoding->values[codes[column - first]] - zero) * scale + offset;
    }
}

static int zero_point_bits(const Decoding *decoding)
{
    Dtype dtype = decoding->zero_point_dtype;
    return dtype_is_float(dtype) ? (int)dtype_bits(dtype) : decoding->coded.bits;
}

static bool read_dequantized(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Decoding *decoding = tensor->context;
    const Coded *coded = &decoding->coded;
    int64_t first = box->start[0], end = first + box->extent[0];
    int64_t first_block = first / coded->block_rows, end_block = divide_up(end, coded->block_rows);
    int64_t blocks = divide_up(coded->columns, coded->block_columns);
    int64_t codes = coded->codes_per_row, zeros = coded->zero_points_per_row;
    Arena arena = {0};
    Streams streams;
    bool ok = load_stream(coded->codes, coded->bits, first * codes, end * codes, &arena,
                          &streams.codes, err) &&
              load_stream(coded->scales, (int)dtype_bits(coded->scale_dtype), first_block * blocks,
                          end_block * blocks, &arena, &streams.scales, err) &&
              load_stream(coded->zero_points, zero_point_bits(decoding), first_block * zeros,
                          end_block * zeros, &arena, &streams.zero_points, err) &&
              load_stream(coded->offsets, (int)dtype_bits(decoding->offset_dtype),
                          first_block * blocks, end_block * blocks, &arena, &streams.offsets, err);
    uint8_t *room = NEW(&arena, uint8_t, (size_t)box->extent[1] + CHAR_BIT);
    for (int64_t row = first; ok && row < end; row++)
        decode_row(decoding, &streams, row, box, room, row_in(box, out, row - first));
    arena_free(&arena);
    return ok;
}

static bool is_size(int64_t size)
{
    return size >= 1 && size <= LARGEST_SIZE;
}

/* An absent part fits. */
static bool part_fits(const Tensor *part, int64_t rows, int64_t per_row, int64_t bits)
{
    int64_t size = count_elements(3, (int64_t[]){rows, per_row, bits});
    return !part || (size > 0 && (int64_t)part->size == divide_up(size, CHAR_BIT));
}

static bool is_code_type(Dtype dtype)
{
    const Dtype known[] = {NO_DTYPE, U2, I2, U4, I4, U8, I8, F4E2M1, F8E4M3};
    for (size_t i = 0; i < COUNT(known); i++)
        if (dtype == known[i])
            return true;
    return false;
}

const Tensor *tensor_dequantized(Arena *arena, const Coded *coded)
{
    Dtype scale_dtype = coded->scale_dtype;
    if (!is_size(coded->rows) || !is_size(coded->columns) || !is_size(coded->block_rows) ||
        !is_size(coded->block_columns) || coded->codes_per_row < coded->columns ||
        coded->bits < 2 || coded->bits > CHAR_BIT || !is_code_type(coded->code_dtype) ||
        !(dtype_is_float(scale_dtype) || scale_dtype == F8E4M3 || scale_dtype == F8E8M0) ||
        (coded->offsets && !dtype_is_float(coded->offsets->dtype)))
        return NULL;
    Decoding *decoding = NEW(arena, Decoding, 1);
    *decoding =
        (Decoding){.coded = *coded,
                   .zero_point_dtype = coded->zero_points ? coded->zero_points->dtype : NO_DTYPE,
                   .offset_dtype = coded->offsets ? coded->offsets->dtype : NO_DTYPE};
    int64_t block_rows = divide_up(coded->rows, coded->block_rows);
    int64_t blocks = divide_up(coded->columns, coded->block_columns);
    if (!part_fits(coded->codes, coded->rows, coded->codes_per_row, coded->bits) ||
        !part_fits(coded->scales, block_rows, blocks, dtype_bits(scale_dtype)) ||
        !part_fits(coded->zero_points, block_rows, coded->zero_points_per_row,
                   zero_point_bits(decoding)) ||
        !part_fits(coded->offsets, block_rows, blocks, dtype_bits(decoding->offset_dtype)))
        return NULL;
    decoding->coded.codes = as_bytes(arena, coded->codes);
    decoding->coded.scales = as_bytes(arena, coded->scales);
    decoding->coded.zero_points = as_bytes(arena, coded->zero_points);
    decoding->coded.offsets = as_bytes(arena, coded->offsets);
    tabulate_codes(decoding->values, coded->code_dtype, coded->bits);
    return tensor_computed(arena, F32, 2, (int64_t[]){coded->rows, coded->columns},
                           read_dequantized, decoding);
}

/* ---- Panels ---- */

bool view_panels(Arena *arena, const Tensor *tensor, PanelForm form, StoredPanels *panels)
{
    FormatKind kind = form.format->kind;
    if (!is_size(form.n) || !is_size(form.k) || form.block_size < STRIP ||
        PANEL % form.block_size != 0 || (kind == AFFINE && !is_convertible(form.scale_dtype)))
        return false;
    StripLayout strip =
        strip_layout(form.format, (int)form.block_size, (int)dtype_bits(form.scale_dtype) / 8);
    *panels = (StoredPanels){.bytes = as_bytes(arena, tensor),
                             .table = {.panels_per_row = divide_up(form.k, PANEL),
                                       .strip = strip,
                                       .kind = kind,
                                       .bits = form.format->bits,
                                       .scale_dtype = form.scale_dtype,
                                       .factor = form.global_scale},
                             .row_size = divide_up(form.k, PANEL) * STRIPS * strip.size};
    return part_fits(tensor, divide_up(form.n, PANEL), panels->row_size, CHAR_BIT);
}

PanelTable load_panels(const StoredPanels *panels, int64_t first, int64_t count, Arena *arena,
                       Error *err)
{
    PanelTable table = panels->table;
    table.bytes = load_bytes(panels->bytes, first / PANEL * panels->row_size,
                             divide_up(first + count, PANEL) * panels->row_size, arena, err);
    return table;
}

static bool read_panels(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    Arena arena = {0};
    PanelTable table = load_panels(tensor->context, box->start[0], box->extent[0], &arena, err);
    for (int64_t i = 0; table.bytes && i < box->extent[0]; i++)
        for (int64_t j = 0; j < box->extent[1]; j++)
            row_in(box, out, i)[j] =
                panel_element(&table, box->start[0] % PANEL + i, box->start[1] + j);
    arena_free(&arena);
    return table.bytes != NULL;
}

const Tensor *tensor_from_panels(Arena *arena, const Tensor *panels, PanelForm form)
{
    StoredPanels *context = NEW(arena, StoredPanels, 1);
    return view_panels(arena, panels, form, context)
               ? tensor_computed(arena, F32, 2, (int64_t[]){form.n, form.k}, read_panels, context)
               : NULL;
}

/* ---- A router's terms ---- */

static bool read_term_sums(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    Box all = {.rank = 3,
               .item = sizeof(uint16_t),
               .start = {0, box->start[0], box->start[1]},
               .extent = {ROUTER_TERMS, box->extent[0], box->extent[1]}};
    Arena arena = {0};
    uint16_t *terms = arena_alloc(&arena, box_make_dense(&all), 1);
    bool ok = tensor_read(tensor->context, &all, terms, err);
    int64_t count = box->extent[0] * box->extent[1];
    for (int64_t i = 0; ok && i < count; i++) {
        float sum = 0;
        for (int term = ROUTER_TERMS - 1; term >= 0; term--)
            sum += bf16_to_float(terms[term * count + i]);
        row_in(box, out, i / box->extent[1])[i % box->extent[1]] = sum;
    }
    arena_free(&arena);
    return ok;
}

const Tensor *tensor_from_terms(Arena *arena, const Tensor *terms, int64_t n, int64_t k)
{
    if (!is_size(n) || !is_size(k) || terms->dtype != BF16 || terms->rank != 3 ||
        terms->dims[0] != ROUTER_TERMS || terms->dims[1] != n || terms->dims[2] != term_pitch(k))
        return NULL;
    return tensor_computed(arena, F32, 2, (int64_t[]){n, k}, read_term_sums, terms);
}
