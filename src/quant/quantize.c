#include "quant/quantize.h"

#include "abi/half.h"
#include "abi/panel.h"
#include "quant/bits.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum { SLAB_BYTES = 8 << 20, CHUNK = 1024 };

/* Errors are summed as integers, so that the order of the threads does not matter. */
#define ERROR_UNIT 0x1p-32

/* Writes row `index` of each member. */
static void store_row(const Quantized *quantized, Row row, char *const out[FAMILY_SIZE],
                      size_t index)
{
    const Family *family = &quantized->family;
    uint8_t *at[FAMILY_SIZE] = {NULL};
    size_t sizes[FAMILY_SIZE] = {0};
    for (int i = 0; i < family->count; i++) {
        sizes[i] = family->members[i]->size / (uint64_t)quantized->weight->dims[0];
        at[i] = (uint8_t *)out[i] + index * sizes[i];
    }
    int bits = quantized->encoding.format->bits;
    pack_codes(at[CODES], row.codes, sizes[CODES] * 8 / (size_t)bits, bits);
    if (has_zero_points(quantized->encoding))
        pack_codes(at[ZERO_POINTS], row.bytes, row.blocks, bits);
    if (family->members[SCALES]->dtype != U8) {
        narrow(at[SCALES], family->members[SCALES]->dtype, row.scales, row.blocks);
    } else {
        /* The FP4 operator's blocks are shorter than MXFP4's, whose scales therefore repeat. */
        for (size_t i = 0; i < sizes[SCALES]; i++)
            at[SCALES][i] = row.bytes[i * FP4_BLOCK_SIZE / row.block];
    }
    for (size_t i = 0; at[OFFSETS] && i < row.blocks; i++) {
        float offset = (float)((1 << (bits - 1)) - row.bytes[i]) * row.scales[i];
        number_store(quantized->dtype, at[OFFSETS], i, (Number){.f = offset});
    }
}

size_t stored_row_size(const Quantized *quantized)
{
    int64_t bytes = quantized->blocks * (quantized->encoding.block + 1);
    return (size_t)(quantized->blocks + 1 + divide_up(bytes, sizeof(float))) * sizeof(float);
}

Row stored_row(const Quantized *quantized, char *memory)
{
    Row row = {.blocks = (size_t)quantized->blocks,
               .block = (size_t)quantized->encoding.block,
               .scales = (float *)(void *)memory};
    row.codes = (uint8_t *)(stored_row_error(row) + 1);
    row.bytes = row.codes + row.blocks * row.block;
    return row;
}

bool fail_to_quantize(const Quantized *quantized, Error *err)
{
    return fail(err, "weight '%s' holds a value that is not finite, or too large to quantize",
                quantized->name);
}

/* `x` has room for the row in whole blocks. */
static double round_plainly(const Quantized *quantized, const char *elements, float *x, Row row)
{
    widen(x, elements, quantized->weight->dtype, (size_t)quantized->weight->dims[1]);
    return quantize_row(quantized->encoding, quantized->dtype, quantized->global_scale, x, row);
}

/* The weight, or what it was rounded to, is read in slabs of whole rows. */
static bool make_rows(const Family *family, int64_t first, int64_t count,
                      char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    Quantized *quantized = (Quantized *)family;
    const Tensor *source = quantized->rounded ? quantized->rounded : quantized->weight;
    Box slab = tensor_box(source);
    int64_t height = MIN(count, MAX(SLAB_BYTES / (int64_t)slab.stride[0], 1));
    char *in = reallocate(NULL, (size_t)height, slab.stride[0]);
    Arena arena = {0};
    Row scratch = row_new(&arena, (size_t)quantized->blocks, (size_t)quantized->encoding.block);
    float *x = NEW(&arena, float, scratch.blocks *scratch.block); /* padded with zeros */
    bool ok = true;
    for (int64_t done = 0; ok && done < count; done += height) {
        slab.start[0] = first + done;
        slab.extent[0] = MIN(height, count - done);
        ok = tensor_read(source, &slab, in, err);
        for (int64_t i = 0; ok && i < slab.extent[0]; i++) {
            char *own = in + (size_t)i * slab.stride[0];
            Row row = quantized->rounded ? stored_row(quantized, own) : scratch;
            double error =
                quantized->rounded ? *stored_row_error(row) : round_plainly(quantized, own, x, row);
            ok = !isnan(error) || fail_to_quantize(quantized, err);
            if (ok)
                store_row(quantized, row, out, (size_t)(done + i));
            if (ok && is_final) {
                quantized->rows++;
                quantized->errors += (uint64_t)(error / ERROR_UNIT);
            }
        }
    }
    free(in);
    arena_free(&arena);
    return ok;
}

typedef struct Largest {
    atomic_uint_least32_t bits; /* magnitudes and their bits are in the same order */
} Largest;

static bool find_largest(void *context, const Tile *tile, char *memory, Error *err)
{
    Largest *largest = context;
    if (!tensor_read(tile->tensor, &tile->box, memory, err))
        return false;
    float numbers[CHUNK];
    uint32_t bits = 0;
    for (size_t done = 0, count = tile->size / tile->box.item; done < count; done += CHUNK) {
        widen(numbers, memory + done * tile->box.item, tile->tensor->dtype,
              MIN(CHUNK, count - done));
        for (size_t i = 0; i < MIN(CHUNK, count - done); i++)
            bits = MAX(bits, float_bits(fabsf(numbers[i])));
    }
    uint_least32_t known = largest->bits;
    while (known < bits && !atomic_compare_exchange_weak(&largest->bits, &known, bits))
        continue;
    return true;
}

static bool find_global_scale(Quantized *quantized, const Workers *workers, Error *err)
{
    Largest largest = {0};
    Tensors weight = {.at = &quantized->weight, .count = 1};
    if (!each_tile(weight, find_largest, &largest, workers, err))
        return false;
    float magnitude = float_of_bits(largest.bits);
    if (!isfinite(magnitude))
        return fail(err, "weight '%s' holds a value that is not finite", quantized->name);
    quantized->global_scale = choose_global_scale(quantized->encoding.format, magnitude);
    return true;
}

/* CODES, SCALES and ZERO_POINTS, in the shapes that the format's operator takes. */
static void add_members(Arena *arena, Quantized *quantized)
{
    Family *family = &quantized->family;
    int64_t n = quantized->weight->dims[0], k = quantized->weight->dims[1];
    int64_t blocks = quantized->blocks, bits = quantized->encoding.format->bits;
    switch (quantized->encoding.format->kind) {
    case AFFINE:
        family_add(arena, family, U8, 3,
                   (int64_t[]){n, blocks, quantized->encoding.block * bits / 8});
        family_add(arena, family, quantized->dtype, 2, (int64_t[]){n, blocks});
        if (has_zero_points(quantized->encoding))
            family_add(arena, family, U8, 2, (int64_t[]){n, divide_up(blocks * bits, 8)});
        break;
    case MXFP8:
        family_add(arena, family, F8E4M3, 2, (int64_t[]){n, k});
        family_add(arena, family, F32, 2, (int64_t[]){n, blocks});
        break;
    case MXFP4:
    case NVFP4:
        family_add(arena, family, U8, 2, (int64_t[]){n, k / 2});
        family_add(arena, family, U8, 2, (int64_t[]){n, divide_up(k, FP4_BLOCK_SIZE)});
        break;
    }
}

Quantized *quantize_weight(Arena *arena, const Tensor *weight, const char *name, Dtype dtype,
                           Encoding encoding, const Workers *workers, Error *err)
{
    Quantized *quantized = NEW(arena, Quantized, 1);
    *quantized = (Quantized){.family = {.make_rows = make_rows},
                             .weight = weight,
                             .encoding = encoding,
                             .name = name,
                             .layer = -1,
                             .blocks = divide_up(weight->dims[1], encoding.block),
                             .dtype = dtype};
    add_members(arena, quantized);
    bool is_fp4 = encoding.format->kind == MXFP4 || encoding.format->kind == NVFP4;
    return !is_fp4 || find_global_scale(quantized, workers, err) ? quantized : NULL;
}

Quantized *quantized_rows(Arena *arena, const Quantized *whole, int64_t first, int64_t count)
{
    Quantized *part = NEW(arena, Quantized, 1);
    *part = (Quantized){.weight = tensor_rows(arena, whole->weight, first, count),
                        .encoding = whole->encoding,
                        .name = whole->name,
                        .blocks = whole->blocks,
                        .dtype = whole->dtype,
                        .global_scale = whole->global_scale};
    return part;
}

static bool read_plainly_rounded(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    const Quantized *quantized = tensor->context;
    Box rows = tensor_box(quantized->weight);
    rows.start[0] = box->start[0];
    rows.extent[0] = box->extent[0];
    Arena arena = {0};
    char *in = NEW(&arena, char, (size_t)rows.extent[0] * rows.stride[0]);
    char *stored = NEW(&arena, char, stored_row_size(quantized));
    Row row = stored_row(quantized, stored);
    float *x = NEW(&arena, float, row.blocks *row.block);
    bool ok = tensor_read(quantized->weight, &rows, in, err);
    for (size_t i = 0; ok && i < (size_t)rows.extent[0]; i++) {
        *stored_row_error(row) = (float)round_plainly(quantized, in + i * rows.stride[0], x, row);
        memcpy(out + i * box->stride[0], stored + box->start[1], (size_t)box->extent[1]);
    }
    arena_free(&arena);
    return ok;
}

const Tensor *plainly_rounded(Arena *arena, const Quantized *quantized)
{
    const int64_t dims[] = {quantized->weight->dims[0], (int64_t)stored_row_size(quantized)};
    return tensor_computed(arena, U8, 2, dims, read_plainly_rounded, quantized);
}

const Quantized *quantization_of(const Tensor *codes)
{
    bool is_own = codes->recipe == RECIPE_MEMBER && codes->member.family->make_rows == make_rows &&
                  codes->member.index == CODES;
    return is_own ? (const Quantized *)codes->member.family : NULL;
}

const Tensor *add_offsets(Arena *arena, Quantized *quantized)
{
    assert(quantized->family.count == OFFSETS);
    family_add(arena, &quantized->family, quantized->dtype, 3,
               (int64_t[]){quantized->weight->dims[0], quantized->blocks, 1});
    return quantized->family.members[OFFSETS];
}

double quantization_error(const Quantized *quantized)
{
    return quantized->rows ? sqrt((double)quantized->errors * ERROR_UNIT / (double)quantized->rows)
                           : NAN;
}
