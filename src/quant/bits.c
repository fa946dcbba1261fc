/* Eight codes are one word. Joining neighbours three times packs it, and the reverse unpacks it. */
#include "quant/bits.h"

#include "base/arena.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

enum { WORD_CODES = 8 };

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
    /* Masks for the low four codes of the word, the low two of each half, and one of each quarter.
     */
    uint64_t four = (1ULL << 4 * bits) - 1;
    uint64_t two = ((1ULL << 2 * bits) - 1) * 0x0000000100000001;
    uint64_t one = ((1ULL << bits) - 1) * 0x0001000100010001;
    uint64_t word = 0;
    memcpy(&word, stream, (count * bits + 7) / 8);
    word = (word & four) | (word >> 4 * bits) << 32;
    word = (word & two) | (word >> 2 * bits & two) << 16;
    word = (word & one) | (word >> bits & one) << 8;
    memcpy(codes, &word, count);
}

/* Four bits are by far the most common, and a constant width makes each copy one move. */
void pack_codes(uint8_t *stream, const uint8_t *codes, size_t count, int bits)
{
    size_t i = 0;
    for (; bits == 4 && i + WORD_CODES <= count; i += WORD_CODES)
        pack_word(stream + i / 2, codes + i, WORD_CODES, 4);
    for (; i < count; i += WORD_CODES)
        pack_word(stream + i / WORD_CODES * (size_t)bits, codes + i, MIN(count - i, WORD_CODES),
                  (size_t)bits);
}

void unpack_codes(uint8_t *codes, const uint8_t *stream, size_t count, int bits)
{
    size_t i = 0;
    for (; bits == 4 && i + WORD_CODES <= count; i += WORD_CODES)
        unpack_word(codes + i, stream + i / 2, WORD_CODES, 4);
    for (; i < count; i += WORD_CODES)
        unpack_word(codes + i, stream + i / WORD_CODES * (size_t)bits, MIN(count - i, WORD_CODES),
                    (size_t)bits);
}
