#pragma once

#include "base/arena.h"

/* A row in blocks, with nothing packed. */
typedef struct Row {
    size_t blocks, block;
    uint8_t *codes;
    float *scales; /* AFFINE and MXFP8 */
    /* AFFINE: zero points. The FP4 formats: scales as E4M3, to be multiplied by the tensor's
     * global scale. */
    uint8_t *bytes;
} Row;

static inline Row row_new(Arena *arena, size_t blocks, size_t block)
{
    return (Row){.blocks = blocks,
                 .block = block,
                 .codes = NEW(arena, uint8_t, blocks * block),
                 .scales = NEW(arena, float, blocks),
                 .bytes = NEW(arena, uint8_t, blocks)};
}
