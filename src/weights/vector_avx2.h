/* vector.h in AVX2. */
#pragma once

#include <immintrin.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Marks a function that uses these. The rest of the program is compiled without AVX2. */
#define VECTORIZED __attribute__((target("avx2,f16c,fma")))
#define VECTOR_INLINE VECTORIZED static inline __attribute__((always_inline))

typedef __m256 Vector;
enum { VECTOR_WIDTH = 8 };

/* Every processor with AVX2 has F16C too. */
static inline bool has_vectors(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#define splat _mm256_set1_ps
#define load_floats _mm256_loadu_ps
#define store_floats _mm256_storeu_ps
#define vector_min _mm256_min_ps
#define vector_max _mm256_max_ps
#define vector_sqrt _mm256_sqrt_ps
#define vector_fma _mm256_fmadd_ps
#define vector_abs(v) _mm256_andnot_ps(splat(-0.0F), v)

/* Exchanges elements that are `distance` apart: 1, 2 or 4. */
VECTOR_INLINE Vector swap_elements(Vector v, int distance)
{
    enum { SWAP_PAIRS = 0x4e, SWAP_NEIGHBOURS = 0xb1 };
    if (distance == 4)
        return _mm256_permute2f128_ps(v, v, 1);
    return distance == 2 ? _mm256_permute_ps(v, SWAP_PAIRS) : _mm256_permute_ps(v, SWAP_NEIGHBOURS);
}

/* Bit i says whether element i is the same in both. */
VECTOR_INLINE unsigned equal_elements(Vector a, Vector b)
{
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_EQ_OQ));
}

VECTOR_INLINE Vector load_f16(const uint16_t *in)
{
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)in));
}

VECTOR_INLINE void store_f16(uint16_t *out, Vector v)
{
    _mm_storeu_si128((__m128i *)out, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

/* Of whole numbers from 0 to 255. */
VECTOR_INLINE void store_bytes(uint8_t *out, Vector v)
{
    __m256i words = _mm256_cvtps_epi32(v);
    __m128i halves =
        _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storel_epi64((__m128i *)out, _mm_packus_epi16(halves, halves));
}

/* For transposing, a vector is groups of 16 bytes, which interleaving treats separately. */
typedef __m256i Groups;

/* One group from each address, `step` apart. */
VECTOR_INLINE Groups load_groups(const char *in, size_t step)
{
    return _mm256_loadu2_m128i((const __m128i *)(in + step), (const __m128i *)in);
}

/* The first halves of each group, and then the second. `item` is 2 or 4 bytes. */
VECTOR_INLINE void interleave(Groups out[2], Groups a, Groups b, size_t item)
{
    out[0] = item == 2 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpacklo_epi32(a, b);
    out[1] = item == 2 ? _mm256_unpackhi_epi16(a, b) : _mm256_unpackhi_epi32(a, b);
}

/* Whole aligned cache lines bypass the cache: the output is far larger than it, and fetching lines
 * only to overwrite them halves the speed. finish_stores() must follow. */
VECTOR_INLINE void store_groups(char *out, Groups groups, bool fills_aligned_line)
{
    if (fills_aligned_line)
        _mm256_stream_si256((__m256i *)out, groups);
    else
        _mm256_storeu_si256((__m256i *)out, groups);
}

#define finish_stores _mm_sfence
