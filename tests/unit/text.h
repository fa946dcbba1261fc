/* ONNX text, as ir/print.h writes it, with `#` comments. Elements of the 16-bit float types are
 * numbers here, as they are there, and not bit patterns. Where elements were left out, as `{...}`,
 * some are made up. */
#pragma once

#include "abi/dtype.h"
#include "base/buffer.h"
#include "base/error.h"

/* The type whose numbers stand for a tensor's elements in the text. Elements such as fp8 and int4
 * are written as the bytes that hold them, as the official parser takes them. */
Dtype written_dtype(Dtype dtype);

/* Of a sequence that looks random, and is the same on every system. */
static inline uint8_t next_byte(uint32_t *state)
{
    *state = *state * 1664525 + 1013904223;
    return (uint8_t)(*state >> 24);
}

/* Appends the serialized ModelProto. A fault is reported with its line. */
MUST_CHECK bool encode_text(const char *text, Buffer *out, Error *err);
