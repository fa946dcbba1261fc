/* A thread's part of a strip, as pairs of 16-bit floats. This is all that differs between formats.
 * A code's bits are moved into the fields of a float. */
#pragma once

#include "cuda/engines.cuh"

#include <cuda_fp8.h>

/* In both halves of a word: `rest`, with `width` bits of `word` moved in. */
DEVICE uint32_t merge(uint32_t word, int from, int width, int to, uint32_t rest)
{
    uint32_t moved = to > from ? word << (to - from) : word >> (from - to), merged;
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(merged)
        : "r"(moved), "r"(((1U << width) - 1) * 0x10001 << to), "r"(rest));
    return merged;
}

template <class T> struct Floats {
    static constexpr int MANTISSA = is_f16<T> ? 10 : 7, BIAS = is_f16<T> ? 15 : 127;

    DEVICE static uint32_t power_of_two(int exponent)
    {
        return (exponent + BIAS) * 0x10001U << MANTISSA;
    }

    DEVICE static Pair<T> scaled(Pair<T> pair, int exponent)
    {
        return pair * bits_as<Pair<T>>(power_of_two(exponent));
    }

    /* An unsigned integer, plus a constant that cancels when two are subtracted. The constant is
     * 2^(MANTISSA - lift), and bit `lift` counts as one. */
    DEVICE static Pair<T> integer(uint32_t word, int from, int bits, int lift = 0)
    {
        if (bits <= MANTISSA)
            return bits_as<Pair<T>>(merge(word, from, bits, lift, power_of_two(MANTISSA - lift)));
        return bits_as<Pair<T>>(merge(word, from, 7, 0, power_of_two(7))) -
               bits_as<Pair<T>>(merge(~word, from + 7, 1, 7, power_of_two(7)));
    }

    /* A small float keeps its exponent's bias, which leaves it this many powers of two short. So
     * subnormal codes become subnormal floats, and need no case of their own. */
    static constexpr int E2M1_SHORTFALL = BIAS - 1, E4M3_SHORTFALL = BIAS - 7;

    DEVICE static Pair<T> e4m3(uint32_t word, int from)
    {
        return bits_as<Pair<T>>(
            merge(word, from, 7, MANTISSA - 3, merge(word, from + 7, 1, 15, 0)));
    }
};

/* A multiply-add moves an FP4 code, and carries its sign on to the top. The factors come from a one
 * that the compiler cannot see, or it would become a shift on the unit that is busy with the masks.
 * In an f16 the code goes so far up that a second one can stay in the word, and share the first
 * mask. */
template <class T> struct Nibbles {
    static constexpr int TO = Floats<T>::MANTISSA - 1, SECOND = is_f16<T> ? 8 : 4;
    const uint32_t factors[2] = {blockDim.y << TO, blockDim.y << (TO - SECOND)};

    DEVICE Pair<T> e2m1(uint32_t word, int from) const
    {
        int at = from & SECOND;
        uint32_t codes = word >> (from - at) & (is_f16<T> ? 0x0f0f0f0f : 0x000f000f << at);
        uint32_t moved = codes * factors[at / SECOND] + (0x8000 - (8 << TO)) * 0x10001U;
        return bits_as<Pair<T>>(moved & (0x8000 | 7 << TO) * 0x10001U);
    }
};

struct Nothing {
};

/* With STEPS = 1 each step of 16 inputs may have a scale of its own; with 2 they come in twos. */
template <class T, FormatKind KIND, int BITS, int STEPS> struct Strip {
    using F = Floats<T>;
    using Number = T;
    static constexpr int LOW = LOW_PLANE(BITS), HIGH = BITS - LOW, SCALES = BITS * LANES * 4;
    static constexpr bool IS_FP4 = KIND == MXFP4 || KIND == NVFP4;
    /* An odd output's code lies four bits up, where an f16 has room for it. That saves a shift. */
    static constexpr int LIFT = is_f16<T> && LOW == 4 ? 4 : 0;
    /* FP4 weights come out exact but this much too small, as their scales could not take more. */
    static constexpr int FP4_SHORTFALL = 14;
    static constexpr float FACTOR = IS_FP4 ? 1 << FP4_SHORTFALL : 1;

    /* Offsets from `address`: of the thread's first word, and of each step's scales and zeros. */
    int word_place, scale_places[4], zero_places[4];
    uint32_t address, words[BITS];
    std::conditional_t<IS_FP4, Nibbles<T>, Nothing> nibbles;

    DEVICE explicit Strip(const StripLayout &layout)
    {
        int pair = threadIdx.x / 4 % 8;
        word_place = pinned((threadIdx.x % 4 * 8 + pair) * 4);
        int first = pinned(2 * pair);
        UNROLLED
        for (int step = 0; step < 4; step += STEPS) {
            int index = 2 * pair + (step >> layout.block / 32) * STRIP;
            scale_places[step] =
                SCALES + (KIND == AFFINE ? pinned(2 * index) : first + step / STEPS * STRIP);
            zero_places[step] = KIND == AFFINE ? pinned(layout.zeros + index) : 0;
        }
    }

    DEVICE void read(uint32_t from)
    {
        address = from;
        UNROLLED
        for (int i = 0; i < BITS; i++)
            words[i] = shared_at<uint32_t>(address + word_place + i * LANES * 4);
    }

    /* Of the thread's two outputs, one in each half. */
    DEVICE uint32_t two_bytes(int at, uint32_t high_bytes = 0) const
    {
        return __byte_perm(shared_at<uint16_t>(address + at), high_bytes, 0x5150);
    }

    DEVICE Pair<T> zeros(int at) const
    {
        if constexpr (BITS > F::MANTISSA)
            return F::integer(two_bytes(at), 0, BITS);
        auto both = bits_as<Pair<T>>(two_bytes(at, F::power_of_two(F::MANTISSA)));
        return LIFT ? both - Pair<T>(0.0F, float((1 << F::MANTISSA) - (1 << (F::MANTISSA - LIFT))))
                    : both;
    }

    DEVICE Pair<T> scales(int at) const
    {
        if constexpr (KIND == AFFINE)
            return shared_at<Pair<T>>(address + at);
        uint32_t bytes = two_bytes(at);
        if constexpr (IS_FP4 && is_f16<T> && HOPPER) {
            return __nv_cvt_fp8x2_to_halfraw2(shared_at<uint16_t>(address + at), __NV_E4M3);
        } else if constexpr (IS_FP4) {
            Pair<T> scale = F::scaled(F::e4m3(bytes, 0), F::E4M3_SHORTFALL);
            return is_f16<T> ? scale : F::scaled(scale, F::E2M1_SHORTFALL - FP4_SHORTFALL);
        } else if constexpr (is_f16<T>) {
            float2 powers = widen<nv_bfloat16>(bytes << 7);
            return __floats2half2_rn(powers.x * (1 << F::E4M3_SHORTFALL),
                                     powers.y * (1 << F::E4M3_SHORTFALL));
        } else {
            return bits_as<Pair<T>>(bytes << 7);
        }
    }

    DEVICE Pair<T> codes(int pair) const
    {
        uint32_t word = words[PLANE_WORD(LOW, pair)];
        int from = PLANE_SHIFT(LOW, pair), lift = pair % 2 * LIFT;
        if constexpr (IS_FP4)
            return nibbles.e2m1(word, from);
        else if constexpr (KIND == MXFP8)
            return is_f16<T> ? F::e4m3(word, from)
                             : F::scaled(F::e4m3(word, from), F::E4M3_SHORTFALL);
        else if constexpr (HIGH == 0)
            return F::integer(word, from, LOW, lift);
        else
            return bits_as<Pair<T>>(merge(words[LOW + PLANE_WORD(HIGH, pair)],
                                          PLANE_SHIFT(HIGH, pair), HIGH, LOW + lift,
                                          bits_as<uint32_t>(F::integer(word, from, LOW, lift))));
    }

    /* The weights for one half of the strip's inputs. */
    DEVICE void decode(Fragment &a, int side) const
    {
        auto spread = [](Pair<T> both, int p) {
            return p % 2 ? Pair<T>(both.y, both.y) : Pair<T>(both.x, both.x);
        };

        Pair<T> scale, zero;
        UNROLLED
        for (int i = 0; i < 2; i++) {
            int step = 2 * side + i;
            if (i % STEPS == 0) {
                scale = scales(scale_places[step]);
                if constexpr (KIND == AFFINE)
                    zero = zeros(zero_places[step]);
            }
            UNROLLED
            for (int p = 0; p < 4; p++) {
                Pair<T> code = codes(4 * step + p);
                if constexpr (KIND == AFFINE)
                    code = code - spread(zero, p);
                a[i][p] = bits_as<uint32_t>(code * spread(scale, p));
            }
        }
    }
};
