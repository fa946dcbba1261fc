/* vector.h in NEON, which every 64-bit Arm processor has. vector_avx2.h describes each operation.
 */
#pragma once

#include <arm_neon.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define VECTORIZED
#define VECTOR_INLINE static inline __attribute__((always_inline))

typedef float32x4_t Vector;
enum { VECTOR_WIDTH = 4 };

static inline bool has_vectors(void)
{
    return true;
}

#define splat vdupq_n_f32
#define load_floats vld1q_f32
#define store_floats vst1q_f32
#define vector_min vminnmq_f32
#define vector_max vmaxnmq_f32
#define vector_sqrt vsqrtq_f32
#define vector_fma(a, b, addend) vfmaq_f32(addend, a, b)
#define vector_abs vabsq_f32

VECTOR_INLINE Vector swap_elements(Vector v, int distance)
{
    return distance == 2 ? vextq_f32(v, v, 2) : vrev64q_f32(v);
}

VECTOR_INLINE unsigned equal_elements(Vector a, Vector b)
{
    return vaddvq_u32(vceqq_f32(a, b) & (uint32x4_t){1, 2, 4, 8});
}

VECTOR_INLINE Vector load_f16(const uint16_t *in)
{
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in)));
}

VECTOR_INLINE void store_f16(uint16_t *out, Vector v)
{
    vst1_u16(out, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}

VECTOR_INLINE void store_bytes(uint8_t *out, Vector v)
{
    uint16x4_t halves = vqmovun_s32(vcvtnq_s32_f32(v));
    uint8x8_t bytes = vqmovn_u16(vcombine_u16(halves, halves));
    memcpy(out, &bytes, VECTOR_WIDTH);
}

typedef uint8x16_t Groups;

VECTOR_INLINE Groups load_groups(const char *in, size_t step)
{
    (void)step;
    return vld1q_u8((const uint8_t *)in);
}

VECTOR_INLINE void interleave(Groups out[2], Groups a, Groups b, size_t item)
{
    if (item == 2) {
        out[0] = (Groups)vzip1q_u16((uint16x8_t)a, (uint16x8_t)b);
        out[1] = (Groups)vzip2q_u16((uint16x8_t)a, (uint16x8_t)b);
    } else {
        out[0] = (Groups)vzip1q_u32((uint32x4_t)a, (uint32x4_t)b);
        out[1] = (Groups)vzip2q_u32((uint32x4_t)a, (uint32x4_t)b);
    }
}

VECTOR_INLINE void store_groups(char *out, Groups groups, bool fills_aligned_line)
{
    (void)fills_aligned_line;
    vst1q_u8((uint8_t *)out, groups);
}

#define finish_stores() ((void)0)
