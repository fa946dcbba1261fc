#include "quant/unpanel.h"

#include "quant/bits.h"
#include "quant/quantize.h"

typedef struct Parts {
    Family family;
    StoredPanels panels;
    int64_t k, block, blocks; /* the block size is the operator's, which is 16 for mxfp4 too */
    int bits;
} Parts;

static char *row_of(const Family *family, char *const out[FAMILY_SIZE], int member, int64_t row)
{
    return out[member] + (size_t)row * tensor_box(family->members[member]).stride[0];
}

static void write_scale(const PanelTable *table, PanelPlace place, Dtype dtype, char *scales,
                        int64_t block)
{
    const uint8_t *stored = place.strip + table->strip.scales;
    if (dtype == U8)
        scales[block] = (char)stored[place.block];
    else
        number_store(dtype, scales, (size_t)block, (Number){.f = panel_scale(table, place)});
}

static bool make_parts(const Family *family, int64_t first, int64_t count,
                       char *const out[FAMILY_SIZE], bool is_final, Error *err)
{
    (void)is_final;
    const Parts *parts = (const Parts *)family;
    Arena arena = {0};
    PanelTable table = load_panels(&parts->panels, first, count, &arena, err);
    int64_t length = table.kind == AFFINE ? parts->blocks * parts->block : parts->k;
    uint8_t *codes = NEW(&arena, uint8_t, (size_t)length);
    uint8_t *zeros = NEW(&arena, uint8_t, (size_t)parts->blocks);
    for (int64_t i = 0; table.bytes && i < count; i++) {
        for (int64_t column = 0; column < length; column++) {
            PanelPlace place = panel_place(&table, first % PANEL + i, column);
            codes[column] = (uint8_t)strip_code(place.strip, table.bits, place.output, place.input);
            if (column % parts->block != 0)
                continue;
            write_scale(&table, place, family->members[SCALES]->dtype,
                        row_of(family, out, SCALES, i), column / parts->block);
            if (table.kind == AFFINE)
                zeros[column / parts->block] = place.strip[table.strip.zeros + place.block];
        }
        pack_codes((uint8_t *)row_of(family, out, CODES, i), codes, (size_t)length, parts->bits);
        if (table.kind == AFFINE)
            pack_codes((uint8_t *)row_of(family, out, ZERO_POINTS, i), zeros, (size_t)parts->blocks,
                       parts->bits);
    }
    arena_free(&arena);
    return table.bytes != NULL;
}

const Family *parts_of_panels(Arena *arena, const Tensor *panels, PanelForm form, Dtype dtype)
{
    FormatKind kind = form.format->kind;
    Parts *parts = NEW(arena, Parts, 1);
    *parts = (Parts){.family = {.make_rows = make_parts},
                     .k = form.k,
                     .block = kind == MXFP4 ? FP4_BLOCK_SIZE : form.block_size,
                     .bits = runtime_bits(form.format)};
    if (!view_panels(arena, panels, form, &parts->panels))
        return NULL;
    int64_t n = form.n, blocks = parts->blocks = divide_up(form.k, parts->block);
    Family *family = &parts->family;
    if (kind == AFFINE) {
        family_add(arena, family, U8, 3, (int64_t[]){n, blocks, parts->block * parts->bits / 8});
        family_add(arena, family, dtype, 2, (int64_t[]){n, blocks});
        family_add(arena, family, U8, 2, (int64_t[]){n, divide_up(blocks * parts->bits, 8)});
    } else {
        family_add(arena, family, kind == MXFP8 ? F8E4M3 : U8, 2,
                   (int64_t[]){n, divide_up(form.k * parts->bits, 8)});
        family_add(arena, family, kind == MXFP8 ? F32 : U8, 2, (int64_t[]){n, blocks});
    }
    return family;
}
