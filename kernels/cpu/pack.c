/* Prepares a row of x for the kernels: in f32, normalized if there is a gain, and perhaps rounded.
 */
#include "cpu/elements.h"
#include "cpu/instruction_sets.h"

#include <float.h>

/* Counts of vectors. */
enum { PANEL_VECTORS = PANEL / VECTOR_WIDTH, HALF_STEP = K_STEP / 2 / VECTOR_WIDTH };
enum { LARGEST_CODE = 127 };

static float inverse_rms(const Gemm *gemm, int64_t row)
{
    Floats squares = {0};
    for (int64_t i = 0; i < gemm->k; i += VECTOR_WIDTH) {
        Floats x = load_elements(gemm->dtype, gemm->x, row * gemm->k + i, gemm->k - i);
        squares += x * x;
    }
    return 1 / sqrtf(sum_of_elements(squares) / (float)gemm->k + gemm->epsilon);
}

/* Compared as integers, so that NaN is the largest, and then spoils the block as it should. */
INLINE float largest_magnitude(const Floats *x, int vectors)
{
    Ints largest = {0};
    for (int i = 0; i < vectors; i++) {
        Ints magnitude = (Ints)x[i] & INT32_MAX;
        largest = CHOOSE(magnitude > largest, magnitude, largest);
    }
    int32_t bits = 0;
    for (int i = 0; i < VECTOR_WIDTH; i++)
        bits = MAX(bits, largest[i]);
    return float_of_bits((uint32_t)bits);
}

/* To the nearest integer, by adding a number whose last bit is 1. NaN gives some other code. */
INLINE Ints round_to_codes(Floats x)
{
    const float rounder = 0x1.8p23F;
    return (Ints)((Words)(x + rounder) - float_bits(rounder));
}

/* Interleaves codes from the first half of a step with those from the second, which gives the order
 * of matmul_int8.c. */
INLINE void store_codes(Ints first, Ints second, int8_t *codes)
{
    enum { BYTE = 0xff };
    typedef uint16_t Shorts __attribute__((vector_size(VECTOR_WIDTH * sizeof(uint16_t))));
    Shorts pairs = __builtin_convertvector(((Words)first & BYTE) | (Words)second << 8, Shorts);
    memcpy(codes, &pairs, sizeof pairs);
}

static void round_panel(const Floats x[PANEL_VECTORS], int block_size, RoundedPanel *panel)
{
    const int vectors = block_size / VECTOR_WIDTH;
    int8_t *codes = panel->codes;
    for (int block = 0; codes < panel->codes + PANEL; block++, x += vectors) {
        /* The least scale keeps zeros and subnormal numbers from dividing badly. */
        float scale = largest_magnitude(x, vectors) / LARGEST_CODE + FLT_MIN, factor = 1 / scale;
        Floats sums = {0};
        for (int pair = 0; pair < vectors / 2; pair++, codes += (ptrdiff_t)2 * VECTOR_WIDTH) {
            int i = pair / HALF_STEP * PARTS + pair % HALF_STEP;
            Ints first = round_to_codes(x[i] * factor);
            Ints second = round_to_codes(x[i + HALF_STEP] * factor);
            store_codes(first, second, codes);
            sums += integers_to_floats((Words)first + (Words)second);
        }
        panel->scales[block] = scale > FLT_MIN || isnan(scale) ? scale : 0;
        panel->sums[block] = sum_of_elements(sums);
    }
}

void FOR_THIS_SET(pack)(const CpuTasks *tasks, int64_t row)
{
    const Gemm *gemm = tasks->gemm;
    const float factor = gemm->gain ? inverse_rms(gemm, row) : 1;
    for (int64_t first = 0; first < gemm->k; first += PANEL) {
        Floats x[PANEL_VECTORS];
        for (int64_t i = 0; i < PANEL_VECTORS; i++) {
            int64_t k = first + i * VECTOR_WIDTH;
            x[i] = load_elements(gemm->dtype, gemm->x, row * gemm->k + k, gemm->k - k);
            if (gemm->gain)
                x[i] *= factor * load_elements(gemm->dtype, gemm->gain, k, gemm->k - k);
        }
        int64_t index = first / PANEL * gemm->m + row;
        if (tasks->is_rounded)
            round_panel(x, gemm->block_size, (RoundedPanel *)tasks->packed_x + index);
        else
            memcpy((float *)tasks->packed_x + index * PANEL, x, sizeof x);
    }
}
