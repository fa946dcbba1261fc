/* Codes of up to eight bits, as one to a byte or as a stream with the first in the lowest bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The stream is padded with zeros to a whole byte. */
void pack_codes(uint8_t *stream, const uint8_t *codes, size_t count, int bits);
void unpack_codes(uint8_t *codes, const uint8_t *stream, size_t count, int bits);
