/* What the pass that makes DecodeAttention and the operator agree on. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline bool has_decode_kernel(int64_t head_size)
{
    return head_size == 64 || head_size == 128;
}
