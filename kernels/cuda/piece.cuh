/* Two ways for a warp to multiply a *piece*, which is four strips along K, by a few rows of x that
 * lie in shared memory. Both add up the pieces of one product, and then store its partial sums as
 * [row of x][16 outputs]. */
#pragma once

#include "cuda/dequantize.cuh"

/* For any format. Each weight is dequantized, and the rows of x are the mma's columns. */
template <class Dequantizer> struct RowsMultiplier {
    using Element = typename Dequantizer::Element;
    Dequantizer dequantizer;
    const WarpMma mma;
    const int strip_bytes, rows;
    float acc[MMA_ACCUMULATORS] = {};

    DEVICE RowsMultiplier(const StripLayout &strip, int x_pitch, int rows)
        : dequantizer(strip), mma(x_pitch, rows), strip_bytes(strip.size), rows(rows)
    {
    }

    DEVICE void add(uint32_t piece, int x)
    {
        UNROLLED
        for (int i = 0; i < GEMV_PIECE_STRIPS; i++)
            multiply_strip(dequantizer, mma, acc, piece + i * strip_bytes, x + i * ROW_BYTES);
    }

    DEVICE void store_and_clear(float *sums)
    {
        UNROLLED
        for (int j = 0; j < 2; j++) {
            int row = lane_in_quad() * 2 + j;
            if (row < rows)
                reinterpret_cast<float2 *>(sums + row * STRIP)[quad_index()] =
                    Dequantizer::outputs_of(acc, j);
            acc[j] = acc[j + 2] = 0;
        }
    }
};

/* For one row and integer weights in blocks of 32 or more, with half the instructions. The codes
 * are multiplied as they are, and each block's sum gets its zero point and scale afterwards:
 *
 *     scale * (sum(code * x) - zero point * sum(x))
 *
 * The mma's eight columns hold the eight blocks of x. So the codes of block j give their sum in
 * column j, which is in the lanes with t = j / 2: lane t of each quad finishes strip t. */
template <class T, int BITS> struct OneRowMultiplier {
    using Element = T;
    using Dequantizer = StripDequantizer<T, AFFINE, BITS, STEPS_PER_HALF>;
    Dequantizer dequantizer;
    const int strip_bytes, own_strip, x_offset;
    float2 totals = {}; /* of the even and the odd output */

    DEVICE OneRowMultiplier(const StripLayout &strip, int, int)
        : dequantizer(strip), strip_bytes(strip.size),
          own_strip(keep_in_register(lane_in_quad() * strip.size)),
          x_offset(keep_in_register(
              (threadIdx.x % MMA_N * CHUNKS_PER_HALF + WarpMma::ldmatrix_chunk(0)) * CHUNK_BYTES))
    {
    }

    DEVICE static void multiply(float (&acc)[MMA_ACCUMULATORS], const FragmentA &a,
                                const uint32_t (&blocks_of_x)[CHUNKS_PER_HALF])
    {
        WarpMma::mma<T>(acc, a[0], blocks_of_x);
        WarpMma::mma<T>(acc, a[1], blocks_of_x + CHUNKS_PER_STEP);
    }

    DEVICE void add(uint32_t piece, int x)
    {
        uint32_t blocks_of_x[CHUNKS_PER_HALF];
        ldmatrix_x4(blocks_of_x, x + x_offset);
        const uint32_t one = FloatBits<T>::power_of_two(0);
        float sums_of_x[MMA_ACCUMULATORS] = {};
        multiply(sums_of_x, {{one, one, one, one}, {one, one, one, one}}, blocks_of_x);

        float2 own_sums[K_HALVES] = {};
        UNROLLED
        for (int strip = 0; strip < GEMV_PIECE_STRIPS; strip++) {
            dequantizer.load_codes(piece + strip * strip_bytes);
            UNROLLED
            for (int k_half = 0; k_half < K_HALVES; k_half++) {
                FragmentA codes;
                float acc[MMA_ACCUMULATORS] = {};
                dequantizer.convert_half(codes, k_half);
                multiply(acc, codes, blocks_of_x);
                /* An addition, since a selection would compete with the masks for the ALU. */
                if (lane_in_quad() == strip)
                    own_sums[k_half] = {own_sums[k_half].x + acc[k_half],
                                        own_sums[k_half].y + acc[k_half + 2]};
            }
        }

        dequantizer.strip_address = piece + own_strip;
        UNROLLED
        for (int k_half = 0; k_half < K_HALVES; k_half++) {
            int step = k_half * STEPS_PER_HALF;
            float2 scales = as_floats(dequantizer.load_scales(dequantizer.scale_offsets[step]));
            float2 zeros = as_floats(dequantizer.load_zero_points(dequantizer.zero_offsets[step]));
            totals.x += scales.x * (own_sums[k_half].x - zeros.x * sums_of_x[k_half]);
            totals.y += scales.y * (own_sums[k_half].y - zeros.y * sums_of_x[k_half]);
        }
    }

    DEVICE static float2 as_floats(Pair<T> pair)
    {
        return pair_to_floats<T>(bit_cast<uint32_t>(pair));
    }

    /* Even lanes collect the even output, and odd lanes the odd one. */
    DEVICE void store_and_clear(float *sums)
    {
        bool is_odd = threadIdx.x % 2;
        float sum = (is_odd ? totals.y : totals.x) +
                    __shfl_xor_sync(ALL_LANES, is_odd ? totals.x : totals.y, 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        if (lane_in_quad() < 2)
            sums[2 * quad_index() + is_odd] = sum;
        totals = {};
    }
};
