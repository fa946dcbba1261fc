/* Dequantizes a thread's part of a strip into an mma A fragment. This is all that differs between
 * the formats. Instead of a conversion instruction, shifts and masks move the bits of two codes at
 * once into the fields of two 16-bit floats.
 *
 * Row g of the fragment is the strip's output 2g, and row g + 8 is output 2g + 1. So a thread has
 * one even and one odd output, and their scales lie side by side. */
#pragma once

#include "cuda/mma.cuh"

#include <cuda_fp8.h>

/* Multiplying a 16-bit constant by this repeats it in both halves of a register. */
constexpr uint32_t BOTH_HALVES = 0x10001;
constexpr int SIGN_BIT = 15;

/* In both halves: takes `width` bits of `word` at bit `from`, and ORs them into `base` at `to`. */
DEVICE uint32_t insert_bits(uint32_t word, int from, int width, int to, uint32_t base)
{
    uint32_t shifted = to > from ? word << (to - from) : word >> (from - to);
    uint32_t result;
    /* 0xea is the truth table of (a & b) | c. */
    asm("lop3.b32 %0, %1, %2, %3, 0xea;"
        : "=r"(result)
        : "r"(shifted), "r"(((1U << width) - 1) * BOTH_HALVES << to), "r"(base));
    return result;
}

/* Builds pairs of T from bits. */
template <class T> struct FloatBits {
    static constexpr int MANTISSA_BITS = is_f16<T> ? 10 : 7;
    static constexpr int EXPONENT_BIAS = is_f16<T> ? 15 : 127;

    DEVICE static uint32_t power_of_two(int exponent)
    {
        return (exponent + EXPONENT_BIAS) * BOTH_HALVES << MANTISSA_BITS;
    }

    DEVICE static Pair<T> times_power_of_two(Pair<T> pair, int exponent)
    {
        return pair * bit_cast<Pair<T>>(power_of_two(exponent));
    }

    /* The unsigned integers at bit `from`, plus a magic number that cancels when a zero point that
     * was converted alike is subtracted. They go to bit `to` of the mantissa of the magic number
     * 2^(MANTISSA_BITS - to), where that bit counts as 1. */
    DEVICE static Pair<T> biased_integer(uint32_t word, int from, int bits, int to = 0)
    {
        if (bits <= MANTISSA_BITS)
            return bit_cast<Pair<T>>(
                insert_bits(word, from, bits, to, power_of_two(MANTISSA_BITS - to)));
        /* 8 bits in a bf16: (128 + the low 7) - (128 if the top bit is set, else 256) is the
         * integer less 128. */
        return bit_cast<Pair<T>>(insert_bits(word, from, 7, 0, power_of_two(7))) -
               bit_cast<Pair<T>>(insert_bits(~word, from + 7, 1, 7, power_of_two(7)));
    }

    /* The exponent of an FP4 or FP8 code is copied without rebiasing, so that subnormal codes
     * become subnormal floats and need no case of their own. The result is too small by 2 to the
     * difference of the biases. */
    static constexpr int E2M1_BIAS_GAP = EXPONENT_BIAS - 1, E4M3_BIAS_GAP = EXPONENT_BIAS - 7;

    /* The E4M3 codes at bit `from`, divided by 2^E4M3_BIAS_GAP. */
    DEVICE static Pair<T> e4m3(uint32_t word, int from)
    {
        constexpr int CODE_MAGNITUDE_BITS = 7, CODE_MANTISSA_BITS = 3;
        uint32_t sign = insert_bits(word, from + CODE_MAGNITUDE_BITS, 1, SIGN_BIT, 0);
        return bit_cast<Pair<T>>(
            insert_bits(word, from, CODE_MAGNITUDE_BITS, MANTISSA_BITS - CODE_MANTISSA_BITS, sign));
    }
};

/* Converts FP4 codes with one integer multiply-add between two masks. The multiplication shifts the
 * code into place, and the addition carries its sign up to bit 15. With constant multipliers the
 * compiler would emit a shift instead, which competes with the masks for the ALU. */
template <class T> struct Fp4Converter {
    /* Where a code's lowest bit goes: to the top of the mantissa. */
    static constexpr int TO = FloatBits<T>::MANTISSA_BITS - 1;
    static constexpr uint32_t MAGNITUDE = 0b0111 << TO, CODE_SIGN = 0b1000 << TO,
                              SIGN = 1 << SIGN_BIT;
    /* One right shift of the word serves two codes: at bit 0 and at this one. In an f16 they also
     * share the first mask, since the unwanted code ends up where the second mask removes it. */
    static constexpr int UPPER_CODE = is_f16<T> ? 8 : 4;

    const uint32_t multipliers[2] = {opaque_one() << TO, opaque_one() << (TO - UPPER_CODE)};

    /* The E2M1 codes at bit `from`, divided by 2^E2M1_BIAS_GAP. */
    DEVICE Pair<T> e2m1(uint32_t word, int from) const
    {
        int position = from & UPPER_CODE;
        uint32_t mask = is_f16<T> ? 0x0f0f * BOTH_HALVES : 0xf * BOTH_HALVES << position;
        uint32_t codes = word >> (from - position) & mask;
        uint32_t moved =
            codes * multipliers[position / UPPER_CODE] + (SIGN - CODE_SIGN) * BOTH_HALVES;
        return bit_cast<Pair<T>>(moved & (SIGN | MAGNITUDE) * BOTH_HALVES);
    }
};

struct NoConverter {
};

/* A scale is loaded once for STEPS_PER_SCALE steps of K. 1 suits every block size of the integer
 * formats; 2 needs blocks of 32 or more. */
template <class T, FormatKind KIND, int BITS, int STEPS_PER_SCALE> struct StripDequantizer {
    using Element = T;
    using Bits = FloatBits<T>;
    static constexpr int LOW_BITS = LOW_PLANE_BITS(BITS), HIGH_BITS = BITS - LOW_BITS;
    static constexpr int SCALES_OFFSET = BITS * WORD_STRIDE;
    static constexpr bool IS_FP4 = KIND == MXFP4 || KIND == NVFP4;
    /* An odd output's code lies four bits above the even one's. An f16's mantissa has room for it
     * there, which saves a shift. */
    static constexpr int ODD_CODE_BIT = is_f16<T> && LOW_BITS == 4 ? 4 : 0;
    /* FP4 weights come out exact but 2^14 too small: an f16 scale that made up for the whole bias
     * gap would overflow. The kernel multiplies its accumulators by ACCUMULATOR_SCALE instead. */
    static constexpr int FP4_DEFERRED_EXPONENT = 14;
    static constexpr float ACCUMULATOR_SCALE = IS_FP4 ? 1 << FP4_DEFERRED_EXPONENT : 1;

    /* In bytes from the start of a strip: the thread's first word of codes, and its scales and zero
     * points for each step. */
    int codes_offset, scale_offsets[K_STEPS], zero_offsets[K_STEPS];
    uint32_t strip_address, words[BITS];
    std::conditional_t<IS_FP4, Fp4Converter<T>, NoConverter> fp4;

    DEVICE explicit StripDequantizer(const StripLayout &layout)
    {
        /* The warp's lane 4g + t reads what is stored as lane 8t + g. */
        int g = quad_index();
        codes_offset = keep_in_register((lane_in_quad() * LANES_PER_INPUT + g) * WORD_BYTES);
        int even_output = keep_in_register(2 * g);
        UNROLLED
        for (int step = 0; step < K_STEPS; step += STEPS_PER_SCALE) {
            if constexpr (KIND == AFFINE) {
                int index = 2 * g + BLOCK_OF_STEP(step, layout.block) * STRIP;
                scale_offsets[step] = SCALES_OFFSET + keep_in_register(ELEMENT_BYTES * index);
                zero_offsets[step] = keep_in_register(layout.zeros + index);
            } else {
                /* The block size is fixed, and a scale is one byte. */
                scale_offsets[step] =
                    SCALES_OFFSET + (even_output + step / STEPS_PER_SCALE * STRIP);
                zero_offsets[step] = 0;
            }
        }
    }

    /* Starts on the strip at this shared address. */
    DEVICE void load_codes(uint32_t address)
    {
        strip_address = address;
        UNROLLED
        for (int i = 0; i < BITS; i++)
            words[i] = load_shared<uint32_t>(strip_address + codes_offset + i * WORD_STRIDE);
    }

    /* Two consecutive bytes, one in the low byte of each half. Byte 1 of `fill` goes above each. */
    DEVICE uint32_t load_byte_pair(int offset, uint32_t fill = 0) const
    {
        return __byte_perm(load_shared<uint16_t>(strip_address + offset), fill, 0x5150);
    }

    /* Of the even and the odd output, each with the magic number that its codes have. */
    DEVICE Pair<T> load_zero_points(int offset) const
    {
        constexpr int MANTISSA_BITS = Bits::MANTISSA_BITS;
        if constexpr (BITS > MANTISSA_BITS)
            return Bits::biased_integer(load_byte_pair(offset), 0, BITS);
        constexpr int EVEN_MAGIC = 1 << MANTISSA_BITS,
                      ODD_MAGIC = 1 << (MANTISSA_BITS - ODD_CODE_BIT);
        auto zeros = bit_cast<Pair<T>>(load_byte_pair(offset, Bits::power_of_two(MANTISSA_BITS)));
        return ODD_MAGIC == EVEN_MAGIC ? zeros
                                       : zeros - Pair<T>(0.0F, float(EVEN_MAGIC - ODD_MAGIC));
    }

    /* Of the even and the odd output. They make up for what convert_codes() leaves of a bias gap,
     * but for FP4_DEFERRED_EXPONENT. */
    DEVICE Pair<T> load_scales(int offset) const
    {
        if constexpr (KIND == AFFINE)
            return load_shared<Pair<T>>(strip_address + offset);
        /* An E8M0 scale is the exponent field of a bf16. */
        constexpr int E8M0_TO_BF16 = FloatBits<nv_bfloat16>::MANTISSA_BITS;
        uint32_t bytes = load_byte_pair(offset);
        if constexpr (IS_FP4 && is_f16<T> && HOPPER) {
            return __nv_cvt_fp8x2_to_halfraw2(load_shared<uint16_t>(strip_address + offset),
                                              __NV_E4M3);
        } else if constexpr (IS_FP4) {
            Pair<T> scales = Bits::times_power_of_two(Bits::e4m3(bytes, 0), Bits::E4M3_BIAS_GAP);
            return is_f16<T> ? scales
                             : Bits::times_power_of_two(scales, Bits::E2M1_BIAS_GAP -
                                                                    FP4_DEFERRED_EXPONENT);
        } else if constexpr (is_f16<T>) {
            float2 scales = pair_to_floats<nv_bfloat16>(bytes << E8M0_TO_BF16);
            return __floats2half2_rn(scales.x * (1 << Bits::E4M3_BIAS_GAP),
                                     scales.y * (1 << Bits::E4M3_BIAS_GAP));
        } else {
            return bit_cast<Pair<T>>(bytes << E8M0_TO_BF16);
        }
    }

    /* One of the lane's 16 pairs of codes, before its zero point and scale. */
    DEVICE Pair<T> convert_codes(int pair) const
    {
        uint32_t word = words[PLANE_WORD(LOW_BITS, pair)];
        int from = PLANE_SHIFT(LOW_BITS, pair), to = pair % 2 * ODD_CODE_BIT;
        if constexpr (IS_FP4) {
            return fp4.e2m1(word, from);
        } else if constexpr (KIND == MXFP8) {
            /* The bias gap of a bf16 is too large to leave to the scale. */
            Pair<T> codes = Bits::e4m3(word, from);
            return is_f16<T> ? codes : Bits::times_power_of_two(codes, Bits::E4M3_BIAS_GAP);
        } else if constexpr (HIGH_BITS == 0) {
            return Bits::biased_integer(word, from, LOW_BITS, to);
        } else {
            uint32_t high_word = words[LOW_BITS + PLANE_WORD(HIGH_BITS, pair)];
            auto low = bit_cast<uint32_t>(Bits::biased_integer(word, from, LOW_BITS, to));
            return bit_cast<Pair<T>>(insert_bits(high_word, PLANE_SHIFT(HIGH_BITS, pair), HIGH_BITS,
                                                 LOW_BITS + to, low));
        }
    }

    DEVICE void convert_half(FragmentA &a, int k_half) const
    {
        constexpr int PAIRS_PER_HALF = PAIRS / K_HALVES;
        UNROLLED
        for (int i = 0; i < PAIRS_PER_HALF; i++)
            a[i / PAIRS_PER_STEP][i % PAIRS_PER_STEP] =
                bit_cast<uint32_t>(convert_codes(PAIRS_PER_HALF * k_half + i));
    }

    /* Of the values for the even and the odd output, the one for this pair, in both halves. */
    DEVICE static Pair<T> broadcast(Pair<T> even_and_odd, int pair)
    {
        return pair % 2 ? Pair<T>(even_and_odd.y, even_and_odd.y)
                        : Pair<T>(even_and_odd.x, even_and_odd.x);
    }

    /* The sums of the thread's even and odd output, for column j of its two. */
    DEVICE static float2 outputs_of(const float *acc, int j)
    {
        return {acc[j] * ACCUMULATOR_SCALE, acc[j + 2] * ACCUMULATOR_SCALE};
    }

    /* The weights for one half of the strip's K. */
    DEVICE void dequantize(FragmentA &a, int k_half) const
    {
        Pair<T> scales, zero_points;
        UNROLLED
        for (int i = 0; i < STEPS_PER_HALF; i++) {
            int step = STEPS_PER_HALF * k_half + i;
            if (i % STEPS_PER_SCALE == 0) {
                scales = load_scales(scale_offsets[step]);
                if constexpr (KIND == AFFINE)
                    zero_points = load_zero_points(zero_offsets[step]);
            }
            UNROLLED
            for (int pair = 0; pair < PAIRS_PER_STEP; pair++) {
                Pair<T> codes = convert_codes(PAIRS_PER_STEP * step + pair);
                if constexpr (KIND == AFFINE)
                    codes = codes - broadcast(zero_points, pair);
                a[i][pair] = bit_cast<uint32_t>(codes * broadcast(scales, pair));
            }
        }
    }
};

/* acc += strip @ x^T, for the strip and the panel of x at these shared addresses. */
template <class Dequantizer, class Mma, int COUNT>
DEVICE void multiply_strip(Dequantizer &dequantizer, const Mma &mma, float (&acc)[COUNT],
                           uint32_t strip, int x)
{
    dequantizer.load_codes(strip);
    UNROLLED
    for (int k_half = 0; k_half < K_HALVES; k_half++) {
        FragmentA a;
        dequantizer.dequantize(a, k_half);
        Mma::begin_batch();
        mma.template accumulate<typename Dequantizer::Element>(acc, a, x, k_half);
        Mma::commit_batch();
    }
}

/* Calls `use` with a null pointer to the StripDequantizer for the GEMM's weight. */
template <class T, class Use> auto with_dequantizer(const Gemm &gemm, Use use)
{
    constexpr int EVERY_STEP = 1, EVERY_OTHER_STEP = 2; /* how often scales are loaded */
#define USE(...) use(static_cast<StripDequantizer<T, __VA_ARGS__> *>(nullptr))
    switch (gemm.format->kind) {
    case MXFP4: return USE(MXFP4, 4, EVERY_OTHER_STEP);
    case NVFP4: return USE(NVFP4, 4, EVERY_STEP);
    case MXFP8: return USE(MXFP8, 8, EVERY_OTHER_STEP);
    case AFFINE: break;
    }
    switch (gemm.format->bits) {
    case 3: return USE(AFFINE, 3, EVERY_STEP);
    case 4:
        /* Of the integer formats, only int4 gains enough from loading fewer scales to get a second
         * set of kernels. */
        return gemm.block_size == K_STEP ? USE(AFFINE, 4, EVERY_STEP)
                                         : USE(AFFINE, 4, EVERY_OTHER_STEP);
    case 5: return USE(AFFINE, 5, EVERY_STEP);
    case 6: return USE(AFFINE, 6, EVERY_STEP);
    default: return USE(AFFINE, 8, EVERY_STEP);
    }
#undef USE
}
