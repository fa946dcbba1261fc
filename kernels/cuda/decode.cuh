/* A thread's part of a strip, as pairs of 16-bit floats. This is all that differs between formats.
 * No conversion instruction is needed: a code's bits are moved into the fields of a float. */
#pragma once

#include "cuda/engines.cuh"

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

    /* An unsigned integer, plus a constant that cancels when two are subtracted. */
    DEVICE static Pair<T> integer(uint32_t word, int from, int bits)
    {
        if (bits <= MANTISSA)
            return bits_as<Pair<T>>(merge(word, from, bits, 0, power_of_two(MANTISSA)));
        return bits_as<Pair<T>>(merge(word, from, 7, 0, power_of_two(7))) -
               bits_as<Pair<T>>(merge(~word, from + 7, 1, 7, power_of_two(7)));
    }

    /* Subnormal codes become subnormal floats, so one exact product corrects the bias of all. */
    DEVICE static Pair<T> minifloat(uint32_t word, int from, int exponent, int mantissa)
    {
        int size = exponent + mantissa, bias = (1 << (exponent - 1)) - 1;
        uint32_t sign = merge(word, from + size, 1, 15, 0);
        return bits_as<Pair<T>>(merge(word, from, size, MANTISSA - mantissa, sign)) *
               bits_as<Pair<T>>(power_of_two(BIAS - bias));
    }
};

template <class T, FormatKind KIND, int BITS> struct Strip {
    using F = Floats<T>;
    static constexpr int LOW = LOW_PLANE(BITS), HIGH = BITS - LOW;
    /* E4M3 codes reach 448, which leaves their scales too small for f16. Both meet halfway. */
    static constexpr bool IS_RESCALED = KIND == MXFP8 && is_f16<T>;

    int offset;
    uint32_t words[BITS];

    DEVICE explicit Strip(int at) : offset(at)
    {
        int lane = threadIdx.x % 4 * 8 + threadIdx.x / 4 % 8;
        UNROLLED
        for (int i = 0; i < BITS; i++)
            words[i] = shared_at<uint32_t>(offset + (i * LANES + lane) * 4);
    }

    /* Of the thread's two outputs, one in each half. */
    DEVICE uint32_t two_bytes(int at, uint32_t high_bytes = 0) const
    {
        return __byte_perm(shared_at<uint16_t>(offset + at), high_bytes, 0x5150);
    }

    DEVICE Pair<T> zeros(int at) const
    {
        if constexpr (BITS <= F::MANTISSA)
            return bits_as<Pair<T>>(two_bytes(at, F::power_of_two(F::MANTISSA)));
        else
            return F::integer(two_bytes(at), 0, BITS);
    }

    DEVICE Pair<T> scales(int index) const
    {
        constexpr int START = BITS * LANES * 4;
        if constexpr (KIND == AFFINE)
            return shared_at<Pair<T>>(offset + START + index * 2);
        uint32_t bytes = two_bytes(START + index);
        if constexpr (KIND == NVFP4) {
            return F::minifloat(bytes, 0, 4, 3);
        } else if constexpr (is_f16<T>) {
            float2 powers = widen<nv_bfloat16>(bytes << 7);
            return __floats2half2_rn(powers.x * (IS_RESCALED ? 256 : 1),
                                     powers.y * (IS_RESCALED ? 256 : 1));
        } else {
            return bits_as<Pair<T>>(bytes << 7);
        }
    }

    DEVICE Pair<T> codes(int pair) const
    {
        uint32_t word = words[PLANE_WORD(LOW, pair)];
        int from = PLANE_SHIFT(LOW, pair);
        if constexpr (IS_RESCALED)
            return bits_as<Pair<T>>(merge(word, from, 7, 7, merge(word, from + 7, 1, 15, 0)));
        else if constexpr (KIND != AFFINE)
            return BITS == 4 ? F::minifloat(word, from, 2, 1) : F::minifloat(word, from, 4, 3);
        else if constexpr (HIGH == 0)
            return F::integer(word, from, LOW);
        else
            return bits_as<Pair<T>>(merge(words[LOW + PLANE_WORD(HIGH, pair)],
                                          PLANE_SHIFT(HIGH, pair), HIGH, LOW,
                                          bits_as<uint32_t>(F::integer(word, from, LOW))));
    }

    /* The weights for one half of the strip's inputs. */
    DEVICE void decode(Fragment &a, int side, const StripLayout &layout) const
    {
        auto spread = [](Pair<T> both, int p) {
            return p % 2 ? Pair<T>(both.y, both.y) : Pair<T>(both.x, both.x);
        };
        int block = KIND == AFFINE ? layout.block : KIND == NVFP4 ? 16 : 32;
        UNROLLED
        for (int i = 0; i < 2; i++) {
            int step = 2 * side + i, index = (step >> block / 32) * STRIP + threadIdx.x / 4 % 8 * 2;
            Pair<T> scale = scales(index), zero;
            if constexpr (KIND == AFFINE)
                zero = zeros(layout.zeros + index);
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
