#include "quant/quantize.h"

#include "abi/half.h"
#include "quant/bits.h"
#include "weights/convert.h"

#include <assert.h>
#include <stdlib.h>

enum { SLAB_BYTES = 8 << 20, CHUNK = 1024 };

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
    int bits = quantized->format->bits;
    pack_codes(at[CODES], row.codes, sizes[CODES] * 8 / (size_t)bits, bits);
    if (quantized->format->kind == AFFINE)
        pack_codes(at[ZERO_POINTS], row.bytes, row.blocks, bits);
    if (family->members[SCALES]->dtype != U8)
        narrow(at[SCALES], family->members[SCALES]->dtype, row.scales, row.blocks);
    else
        for (size_t i = 0; i < sizes[SCALES]; i++)
            at[SCALES][i] = row.bytes[i * FP4_BLOCK / row.block];
    for (size_t i = 0; at[OFFSETS] && i < row.blocks; i++) {
        float offset = (float)((1 << (bits - 1)) - row.bytes[i]) * row.scales[i];
        number_store(quantized->dtype, at[OFFSETS], i, (Number){.f = offset});
    }
}

static bool make_rows(const Family *family, int64_t first, int64_t count,
                      char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    Quantized *quantized = (Quantized *)family;
    const Tensor *weight = quantized->weight;
    Box slab = tensor_box(weight);
    int64_t height = MIN(count, MAX(SLAB_BYTES / (int64_t)slab.stride[0], 1));
    char *in = reallocate(NULL, (size_t)height, slab.stride[0]);
    Arena arena = {0};
    Row blocks = row_new(&arena, (size_t)quantized->blocks, (size_t)quantized->block);
    float *x = NEW(&arena, float, blocks.blocks *blocks.block);
    bool ok = true;
    for (int64_t row = 0; ok && row < count; row++) {
        slab.start[0] = first + row;
        slab.extent[0] = MIN(height, count - row);
        if (row % height == 0 && !(ok = tensor_read(weight, &slab, in, err)))
            break;
        widen(x, in + (size_t)(row % height) * slab.stride[0], weight->dtype,
              (size_t)weight->dims[1]);
        double error =
            quantize_row(quantized->format, quantized->dtype, quantized->global_scale, x, blocks);
        store_row(quantized, blocks, out, (size_t)row);
        ok = !isnan(error) ||
             fail(err, "weight '%s' holds a value that is not finite, or too large to quantize",
                  quantized->name);
        quantized->rows += is_final;
        quantized->errors += ok && is_final ? (uint64_t)(error * 0x1p32) : 0;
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
    for (uint_least32_t known = largest->bits;
         known < bits && !atomic_compare_exchange_weak(&largest->bits, &known, bits);)
        continue;
    return true;
}

Quantized *quantize_weight(Arena *arena, const Tensor *weight, const char *name, Dtype dtype,
                           const Format *format, int64_t block, const Workers *workers, Error *err)
{
    int64_t rows = weight->dims[0], length = weight->dims[1], blocks = (length + block - 1) / block;
    Quantized *quantized = NEW(arena, Quantized, 1);
    *quantized = (Quantized){.family = {.make_rows = make_rows},
                             .weight = weight,
                             .format = format,
                             .name = name,
                             .block = block,
                             .blocks = blocks,
                             .dtype = dtype};
    Family *family = &quantized->family;
    if (format->kind == AFFINE) {
        family_add(arena, family, U8, 3, (int64_t[]){rows, blocks, block * format->bits / 8});
        family_add(arena, family, dtype, 2, (int64_t[]){rows, blocks});
        family_add(arena, family, U8, 2, (int64_t[]){rows, (blocks * format->bits + 7) / 8});
    } else if (format->kind == MXFP8) {
        family_add(arena, family, F8E4M3, 2, weight->dims);
        family_add(arena, family, F32, 2, (int64_t[]){rows, blocks});
    } else {
        family_add(arena, family, U8, 2, (int64_t[]){rows, length / 2});
        family_add(arena, family, U8, 2, (int64_t[]){rows, (length + FP4_BLOCK - 1) / FP4_BLOCK});
        Largest largest = {0};
        if (!each_tile((Tensors){.at = &weight, .count = 1}, find_largest, &largest, workers, err))
            return NULL;
        if (!isfinite(float_of_bits(largest.bits))) {
            error_set(err, "weight '%s' holds a value that is not finite", name);
            return NULL;
        }
        quantized->global_scale = tensor_factor(format, float_of_bits(largest.bits));
    }
    return quantized;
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
    return quantized->rows ? sqrt((double)quantized->errors * 0x1p-32 / (double)quantized->rows)
                           : NAN;
}
