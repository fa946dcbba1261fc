/* Dot products of four bytes: one instruction with VNNI or Arm's dot product, and a few with AVX2
 * or plain NEON. */
#pragma once

#include "cpu/vectors.h"

/* x86 takes unsigned codes. Arm takes signed ones, so there a whole byte is first lowered by 128.
 */
#ifdef __aarch64__
#include <arm_neon.h>
#define CODE_OFFSET(bits) ((bits) == 8 ? 128U : 0U)
#else
#include <immintrin.h>
#define CODE_OFFSET(bits) ((void)(bits), 0U)
#endif

#define EACH_BYTE 0x01010101U

/* sums + the dot product of each element's four codes, less their offset, with the four signed
 * `inputs` */
INLINE Ints add_products(Ints sums, Words codes, int32_t inputs, int bits)
{
    Ints x = (Ints){0} + inputs;
    codes ^= CODE_OFFSET(bits) * EACH_BYTE;
#if defined(__AVX512VNNI__)
    return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)codes, (__m512i)x);
#elif defined(__AVXVNNI__)
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)codes, (__m256i)x);
#elif defined(__AVX2__)
    /* Two products of whole bytes could saturate their 16-bit sum, so the top bits go apart. */
    const uint32_t top_bits = 0x80 * EACH_BYTE;
    if (bits == 8) {
        __m256i top = _mm256_maddubs_epi16((__m256i)(codes & top_bits), (__m256i)x);
        sums += (Ints)_mm256_madd_epi16(top, _mm256_set1_epi16(1));
        codes &= ~top_bits;
    }
    __m256i pairs = _mm256_maddubs_epi16((__m256i)codes, (__m256i)x);
    return sums + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#elif defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sums, (int8x16_t)codes, (int8x16_t)x);
#else
    int8x16_t a = (int8x16_t)codes, b = (int8x16_t)x;
    return sums + vpaddq_s32(vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b))),
                             vpaddlq_s16(vmull_high_s8(a, b)));
#endif
}
