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
