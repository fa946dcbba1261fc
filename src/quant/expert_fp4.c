#include "quant/expert_fp4.h"

#include "quant/minifloat.h"

#include <math.h>
#include <stdlib.h>

enum { MX_BLOCK = 32, E8M0_BIAS = 127, SLAB_ROWS = 64 };
/* E4M3 holds the powers of two in this range. */
enum { HIGHEST_EXPONENT = 8, LOWEST_EXPONENT = -9 };
/* An E8M0 scale below this stands for a block of zeros. */
enum { LEAST_SCALE = 27 };

static uint8_t code_at(const uint8_t *row, int64_t index)
{
    return row[index / 2] >> index % 2 * 4 & 0xF;
}

typedef struct ForExperts {
    Family family;
    const Quantized *rows;
} ForExperts;

static uint8_t e8m0_of(float scale)
{
    return scale > 0 ? (uint8_t)MAX(ilogbf(scale) + E8M0_BIAS, 0) : 0;
}

/* Rows `first` and on of an expert with `n` of them. Both `first` and `count` are even. */
static void place_slab(const Quantized *rows, char *const in[FAMILY_SIZE], int64_t first,
                       int64_t count, int64_t n, uint8_t *codes, uint8_t *scales)
{
    int64_t k = rows->weight->dims[1];
    const uint8_t *slab = (const uint8_t *)in[CODES];
    for (int64_t column = 0; column < k; column++)
        for (int64_t row = 0; row < count; row += 2)
            codes[(column * n + first + row) / 2] =
                (uint8_t)(code_at(slab + row * k / 2, column) |
                          code_at(slab + (row + 1) * k / 2, column) << 4);
    for (int64_t i = 0; i < count * k / MX_BLOCK; i++) {
        uint8_t code = (uint8_t)in[SCALES][i * (MX_BLOCK / FP4_BLOCK_SIZE)];
        scales[first * k / MX_BLOCK + i] =
            e8m0_of(small_float_value(F8E4M3, code) * rows->global_scale);
    }
}

static bool make_experts(const Family *family, int64_t first, int64_t count,
                         char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    const Quantized *rows = ((const ForExperts *)family)->rows;
    int64_t n = family->members[SCALES]->dims[1], k = rows->weight->dims[1];
    bool ok = true;
    for (int64_t expert = 0; ok && expert < count; expert++) {
        for (int64_t row = 0; ok && row < n; row += SLAB_ROWS) {
            char *in[FAMILY_SIZE];
            int64_t height = MIN(SLAB_ROWS, n - row);
            ok = family_rows(&rows->family, (first + expert) * n + row, height, is_final, in, err);
            if (ok)
                place_slab(rows, in, row, height, n, (uint8_t *)out[CODES] + expert * n * k / 2,
                           (uint8_t *)out[SCALES] + expert * n * k / MX_BLOCK);
            free(in[0]);
        }
    }
    return ok;
}

const Family *fp4_for_experts(Arena *arena, const Quantized *rows, int64_t experts)
{
    ForExperts *result = NEW(arena, ForExperts, 1);
    int64_t n = rows->weight->dims[0] / experts, k = rows->weight->dims[1];
    *result = (ForExperts){.family = {.make_rows = make_experts}, .rows = rows};
    family_add(arena, &result->family, U8, 3, (int64_t[]){experts, k, n / 2});
    family_add(arena, &result->family, F8E8M0, 3, (int64_t[]){experts, n, k / MX_BLOCK});
    return &result->family;
}

bool fit_fp4_scales(Fp4Experts *experts, bool *fits, Error *err)
{
    Box box = tensor_box(experts->scales);
    size_t size = box.stride[0];
    uint8_t *scales = reallocate(NULL, size, 1);
    int lowest = UINT8_MAX, highest = LEAST_SCALE;
    bool ok = true;
    box.extent[0] = 1;
    for (; ok && box.start[0] < experts->scales->dims[0]; box.start[0]++) {
        ok = tensor_read(experts->scales, &box, scales, err);
        for (size_t i = 0; ok && i < size; i++) {
            highest = MAX(highest, scales[i]);
            lowest = scales[i] < LEAST_SCALE ? lowest : MIN(lowest, scales[i]);
        }
    }
    free(scales);
    experts->exponent = highest - E8M0_BIAS - HIGHEST_EXPONENT;
    *fits = highest < UINT8_MAX && highest - lowest <= HIGHEST_EXPONENT - LOWEST_EXPONENT;
    return ok;
}

typedef struct ForMatMul {
    Family family;
    Fp4Experts experts;
    int64_t first_row; /* among those of all experts */
} ForMatMul;

/* `count` rows of one expert. */
static bool take_rows(Fp4Experts experts, int64_t expert, int64_t first, int64_t count,
                      uint8_t *codes, uint8_t *scales, Error *err)
{
    int64_t k = experts.codes->dims[1], width = (first + count + 1) / 2 - first / 2;
    Box columns = {.rank = 3, .item = 1, .start = {expert, 0, first / 2}, .extent = {1, k, width}};
    Box blocks = {
        .rank = 3, .item = 1, .start = {expert, first}, .extent = {1, count, k / MX_BLOCK}};
    uint8_t *stored = reallocate(NULL, box_make_dense(&columns), 1);
    uint8_t *exponents = reallocate(NULL, box_make_dense(&blocks), 1);
    bool ok = tensor_read(experts.codes, &columns, stored, err) &&
              tensor_read(experts.scales, &blocks, exponents, err);
    for (int64_t row = 0; ok && row < count; row++)
        for (int64_t column = 0; column < k; column += 2)
            codes[(row * k + column) / 2] =
                (uint8_t)(code_at(stored + column * width, first % 2 + row) |
                          code_at(stored + (column + 1) * width, first % 2 + row) << 4);
    for (int64_t i = 0; ok && i < count * k / FP4_BLOCK_SIZE; i++) {
        int exponent = exponents[i / (MX_BLOCK / FP4_BLOCK_SIZE)];
        scales[i] =
            exponent < LEAST_SCALE
                ? 0
                : small_float_code(F8E4M3, power_of_two(exponent - E8M0_BIAS - experts.exponent));
    }
    free(stored);
    free(exponents);
    return ok;
}

static bool make_rows(const Family *family, int64_t first, int64_t count,
                      char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    const ForMatMul *self = (const ForMatMul *)family;
    int64_t n = self->experts.scales->dims[1], k = self->experts.codes->dims[1];
    (void)is_final;
    for (int64_t done = 0, height; done < count; done += height) {
        int64_t row = self->first_row + first + done;
        height = MIN(count - done, n - row % n);
        if (!take_rows(self->experts, row / n, row % n, height,
                       (uint8_t *)out[CODES] + done * k / 2,
                       (uint8_t *)out[SCALES] + done * k / FP4_BLOCK_SIZE, err))
            return false;
    }
    return true;
}

const Family *fp4_for_matmul(Arena *arena, Fp4Experts experts, int64_t first, int64_t count)
{
    ForMatMul *result = NEW(arena, ForMatMul, 1);
    int64_t n = experts.scales->dims[1], k = experts.codes->dims[1];
    *result =
        (ForMatMul){.family = {.make_rows = make_rows}, .experts = experts, .first_row = first * n};
    family_add(arena, &result->family, U8, 2, (int64_t[]){count * n, k / 2});
    family_add(arena, &result->family, U8, 2, (int64_t[]){count * n, k / FP4_BLOCK_SIZE});
    return &result->family;
}
