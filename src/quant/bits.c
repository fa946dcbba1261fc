/* Eight codes are one word. Joining neighbours three times packs it, and the reverse unpacks it. */
#include "quant/bits.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

static const uint64_t EVEN_BYTES = 0x00ff00ff00ff00ff, EVEN_PAIRS = 0x0000ffff0000ffff;

INLINE void pack_word(uint8_t *stream, const uint8_t *codes, size_t count, size_t bits)
{
    uint64_t word = 0;
    memcpy(&word, codes, count);
    word = (word & EVEN_BYTES) | (word >> 8 & EVEN_BYTES) << bits;
    word = (word & EVEN_PAIRS) | (word >> 16 & EVEN_PAIRS) << 2 * bits;
    word = (uint32_t)word | word >> 32 << 4 * bits;
    memcpy(stream, &word, (count * bits + 7) / 8);
}

INLINE void unpack_word(uint8_t *codes, const uint8_t *stream, size_t count, size_t bits)
{
    uint64_t word = 0, four = (1ULL << 4 * bits) - 1, two = ((1ULL << 2 * bits) - 1) * 0x100000001,
             one = ((1ULL << bits) - 1) * 0x0001000100010001;
    memcpy(&word, stream, (count * bits + 7) / 8);
    word = (word & four) | (word >> 4 * bits) << 32;
    word = (word & two) | (word >> 2 * bits & two) << 16;
    word = (word & one) | (word >> bits & one) << 8;
    memcpy(codes, &word, count);
}

/* Four bits are by far the most common, and a constant width makes each copy one move. */
void pack_codes(uint8_t *stream, const uint8_t *codes, size_t count, int bits)
{
    for (; bits == 4 && count >= 8; count -= 8, codes += 8, stream += 4)
        pack_word(stream, codes, 8, 4);
    for (size_t i = 0; i < count; i += 8)
        pack_word(stream + i / 8 * (size_t)bits, codes + i, count - i < 8 ? count - i : 8,
                  (size_t)bits);
}

void unpack_codes(uint8_t *codes, const uint8_t *stream, size_t count, int bits)
{
    for (; bits == 4 && count >= 8; count -= 8, codes += 8, stream += 4)
        unpack_word(codes, stream, 8, 4);
    for (size_t i = 0; i < count; i += 8)
        unpack_word(codes + i, stream + i / 8 * (size_t)bits, count - i < 8 ? count - i : 8,
                    (size_t)bits);
}
