/* The CPU kernels of every instruction set that this processor has, against fp64. Buffers have
 * their exact sizes, for the sanitizers. */
#include "abi/half.h"
#include "abi/panel_element.h"
#include "cpu/elements.h"
#include "cpu/instruction_sets.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

enum { K = 100, N = 70, LARGEST_INT8 = 127 };

static void run_on_cpu(const Gemm *gemm, CpuKernels kernels)
{
    CpuTasks tasks;
    assert_true(cpu_prepare_tasks(gemm, kernels, &tasks));
    for (size_t i = 0; i < tasks.pack_count; i++)
        pack_task(&tasks, i);
    for (size_t i = 0; i < tasks.multiply_count; i++)
        (gemm->is_router ? router_task : multiply_task)(&tasks, i);
    free(tasks.packed_x);
}

static void *make_floats(Dtype dtype, int count, float amplitude)
{
    void *floats = malloc((size_t)count * SCALE_BYTES(dtype));
    for (int i = 0; i < count; i++)
        store_float(dtype, floats, i, amplitude * sinf((float)(i * i % 1009 + count)));
    return floats;
}

/* Arbitrary codes and zero points, with scales of a moderate size. */
static uint8_t *make_weight(const Gemm *gemm, size_t seed)
{
    StripLayout layout = gemm_strip_layout(gemm);
    size_t strips = (size_t)(divide_up(N, PANEL) * divide_up(K, PANEL) * STRIPS);
    uint8_t *weight = malloc(strips * (size_t)layout.size);
    for (size_t i = 0; i < strips * (size_t)layout.size; i++)
        weight[i] = (uint8_t)((i + seed) * (i + seed) / 7);
    for (size_t strip = 0; strip < strips; strip++) {
        uint8_t *bytes = weight + strip * (size_t)layout.size;
        for (int i = 0; i < PANEL / layout.block * STRIP; i++) {
            if (gemm->format->kind != AFFINE) {
                bytes[layout.scales + i] =
                    (uint8_t)((gemm->format->kind == MXFP8 ? 115 : 20) + i % 5);
                continue;
            }
            store_float(gemm->scale_dtype, bytes + layout.scales, i, 0.002F * (float)(1 + i % 7));
            bytes[layout.zeros + i] &= (uint8_t)((1 << gemm->format->bits) - 1);
        }
    }
    return weight;
}

static double dot_with_row(const Gemm *gemm, const void *weight, int row, const double *x)
{
    PanelTable table = {weight,
                        divide_up(K, PANEL),
                        gemm_strip_layout(gemm),
                        gemm->format->kind,
                        gemm->format->bits,
                        gemm->scale_dtype,
                        .factor = 1};
    double sum = 0;
    for (int i = 0; i < K; i++)
        sum += x[i] * panel_element(&table, row, i);
    return sum;
}

/* The formula of gemm.h, for one row. */
static void compute_in_fp64(const Gemm *gemm, int row, double y[N])
{
    double x[K], squares = 0;
    for (int i = 0; i < K; i++) {
        x[i] = load_float(gemm->dtype, gemm->x, row * K + i);
        squares += x[i] * x[i];
    }
    for (int i = 0; gemm->gain && i < K; i++)
        x[i] *= load_float(gemm->dtype, gemm->gain, i) / sqrt(squares / K + gemm->epsilon);
    for (int i = 0; i < N; i++) {
        y[i] = dot_with_row(gemm, gemm->weight, i, x) * gemm->factor;
        if (!gemm->gain)
            continue;
        double gate = dot_with_row(gemm, gemm->gate_weight, i, x) * gemm->gate_factor;
        y[i] = (y[i] + load_float(gemm->dtype, gemm->bias, i)) * gate / (1 + exp(-gate)) +
               load_float(gemm->dtype, gemm->residual, row * N + i);
    }
}

/* Relative to the norm of y. The first and the last rows lie in different tiles. */
static double error_of(const Gemm *gemm, Dtype dtype,
                       void (*reference)(const Gemm *, int, double *))
{
    double squares = 0, squared_errors = 0, expected[N];
    for (int row = 0; row < gemm->m; row += row < 4 ? 1 : 13) {
        reference(gemm, row, expected);
        for (int i = 0; i < N; i++) {
            squares += pow(expected[i], 2);
            squared_errors += pow(expected[i] - load_float(dtype, gemm->y, row * N + i), 2);
        }
    }
    return sqrt(squared_errors / squares);
}

/* Whole numbers with the largest in every block, which rounding to int8 leaves as they are. */
static void fill_with_int8(float *x, int rows)
{
    for (int i = 0; i < rows * K; i++)
        x[i] = (float)(i % K % K_STEP ? i * i % 255 - LARGEST_INT8 : -LARGEST_INT8);
}

/* With `is_fused`, it has a norm, a bias, a gate and a residual. */
static void check_product(const InstructionSet *set, Gemm gemm, bool is_fused)
{
    void *x = make_floats(gemm.dtype, gemm.m * K, 1),
         *others = make_floats(gemm.dtype, gemm.m * K, 2);
    uint8_t *weight = make_weight(&gemm, 0), *gate = make_weight(&gemm, 1000);
    gemm.x = x;
    gemm.weight = weight;
    gemm.y = make_floats(gemm.dtype, gemm.m * N, 0);
    if (is_fused) {
        gemm.gain = gemm.bias = gemm.residual = others;
        gemm.gate_weight = gate;
    }
    double limit = gemm.dtype == F32 ? 2e-6 : gemm.dtype == F16 ? 0x1p-11 : 0x1p-8;
    if (gemm.may_round_x && !is_fused && gemm.dtype == F32)
        fill_with_int8(x, gemm.m);
    else if (gemm.may_round_x)
        limit += 2.0 / LARGEST_INT8;

    run_on_cpu(&gemm, set->kernels);
    double error = error_of(&gemm, gemm.dtype, compute_in_fp64);
    if (!(error <= limit))
        fail_msg("%s in blocks of %d, %d rows of type %d, fused %d, int8 %d: the error is %g",
                 gemm.format->name, gemm.block_size, gemm.m, gemm.dtype, is_fused, gemm.may_round_x,
                 error);
    free(gemm.y);
    free(gate);
    free(weight);
    free(others);
    free(x);
}

/* One row takes the GEMV path, and 71 are two tiles of the other, with every size of microkernel.
 */
static void check_format(const InstructionSet *set, const Format *format, int block)
{
    static const struct {
        int m;
        Dtype dtype;
        bool is_fused;
    } cases[] = {
        {1, F32, false}, {71, F32, false}, {3, F32, true}, {1, F16, true}, {2, BF16, false}};
    bool can_round = format->kind == AFFINE && set->kernels.multiply_int8;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        for (int rounds = 0; rounds <= can_round; rounds++)
            check_product(set,
                          (Gemm){.format = format,
                                 .m = cases[i].m,
                                 .n = N,
                                 .k = K,
                                 .block_size = block,
                                 .factor = 1.5F,
                                 .gate_factor = 0.25F,
                                 .epsilon = 0.01F,
                                 .dtype = cases[i].dtype,
                                 .scale_dtype = cases[i].dtype,
                                 .may_round_x = rounds},
                          cases[i].is_fused);
}

static void route_in_fp64(const Gemm *gemm, int row, double y[N])
{
    for (int i = 0; i < N; i++) {
        y[i] = 0;
        for (int j = 0; j < ROUTER_TERMS * K; j++)
            y[i] += (double)load_float(F16, gemm->x, row * K + j % K) *
                    load_float(BF16, gemm->weight, (j / K * N + i) * term_pitch(K) + j % K);
    }
}

static void check_router(const InstructionSet *set)
{
    enum { M = 71 };
    void *x = make_floats(F16, M * K, 1);
    void *terms = make_floats(BF16, ROUTER_TERMS * N * (int)term_pitch(K), 1);
    Gemm gemm = {.is_router = true,
                 .x = x,
                 .weight = terms,
                 .y = make_floats(F32, M * N, 0),
                 .m = M,
                 .n = N,
                 .k = K,
                 .factor = 1,
                 .dtype = F16};
    run_on_cpu(&gemm, set->kernels);
    assert_true(error_of(&gemm, F32, route_in_fp64) <= 0x1p-24);
    free(gemm.y);
    free(terms);
    free(x);
}

static void check_set(void **state)
{
    EACH_FORMAT (format)
        for (int block = K_STEP; block <= PANEL; block *= 2)
            if (!format->block || block == format->block)
                check_format(*state, format, block);
    check_router(*state);
}

/* An argument names the set that must be the fastest, for an emulated processor. */
int main(int argc, char **argv)
{
    InstructionSet sets[MOST_INSTRUCTION_SETS];
    struct CMUnitTest tests[MOST_INSTRUCTION_SETS];
    size_t count = find_instruction_sets(sets);
    if (argc > 1 && strcmp(argv[1], sets[count - 1].name) != 0) {
        fprintf(stderr, "%s was selected, not %s\n", sets[count - 1].name, argv[1]);
        return 1;
    }
    for (size_t i = 0; i < count; i++)
        tests[i] = (struct CMUnitTest){
            .name = sets[i].name, .test_func = check_set, .initial_state = &sets[i]};
    return _cmocka_run_group_tests("kernels", tests, count, NULL, NULL);
}
