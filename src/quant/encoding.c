#include "quant/encoding.h"

Encoding make_encoding(const Format *format, int64_t block, bool is_symmetric)
{
    if (!format)
        return (Encoding){0};
    if (format->kind != AFFINE)
        return (Encoding){.format = format, .block = format->block};
    return (Encoding){.format = format,
                      .block = block ? block : DEFAULT_BLOCK_SIZE,
                      .is_symmetric = is_symmetric};
}

double widest_step(FormatKind kind, int bits)
{
    if (kind == AFFINE)
        return 2.0 / ((1 << bits) - 1);
    return kind == MXFP8 ? 1.0 / 8 : 1.0 / 3;
}
