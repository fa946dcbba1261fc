/* What the Python tests cannot reach: the CUDA planner, and the CPU kernels that this processor
 * would not select. Buffers have their exact sizes, for the sanitizers. */
#include "base/arena.h"
#include "cpu/tasks.h"
#include "cuda/plan.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const Gpu H100 = {.sm_count = 132, .max_shared_bytes = 227 << 10, .is_hopper = true};
static const Gpu A100 = {.sm_count = 108, .max_shared_bytes = 163 << 10};
static const Gpu SMALL_GPU = {.sm_count = 16, .max_shared_bytes = 99 << 10};

static Gemm quantized_gemm(const Format *format, int m, int k, int n)
{
    return (Gemm){.format = format,
                  .m = m,
                  .n = n,
                  .k = k,
                  .block_size = format->block ? format->block : 16,
                  .factor = 1,
                  .dtype = F16};
}

static Gemm router_gemm(int m, int k, int n)
{
    return (Gemm){.is_router = true, .m = m, .n = n, .k = k, .factor = 1, .dtype = F16};
}

static void check_plan(Gemm gemm, Gpu gpu)
{
    Plan plan = plan_gemm(&gemm, gpu);
    Footprint footprint = plan_footprint(&gemm, plan, gpu);
    int max_warpgroups =
        gemm.is_router ? MAX_ROUTER_WARPGROUPS : MAX_MATMUL_WARPGROUPS(plan.tile_m);
    assert_in_range(footprint.shared_bytes, 1, gpu.max_shared_bytes);
    assert_in_range(plan.stages, MIN_STAGES, MAX_STAGES);
    if (plan.is_gemv) {
        assert_true(gpu.is_hopper && gemm.m <= MAX_GEMV_ROWS && gemm.k % 8 == 0);
        return;
    }
    assert_true(!plan.pairs_gate || (plan.splits == 1 && plan.teams == 2));
    assert_in_range(plan.splits, 1, MIN(MAX_SPLITS, divide_up(gemm.k, PANEL)));
    assert_in_range(footprint.threads, BLOCK_THREADS(1), BLOCK_THREADS(max_warpgroups));
    assert_int_equal(footprint.partials_bytes > 0, plan.splits > 1 && !gpu.is_hopper);
    assert_int_equal(footprint.x_scratch_bytes > 0, gemm.k % 8 != 0 || gemm.gain);
}

static void check_plans_of_size(int m, int k, int n)
{
    static const alignas(CHUNK_BYTES) char operand[1];
    const Gpu gpus[] = {H100, A100, SMALL_GPU};
    for (size_t gpu = 0; gpu < COUNT(gpus); gpu++) {
        check_plan(router_gemm(m, k, n), gpus[gpu]);
        for (size_t format = 0; format < FORMAT_COUNT; format++) {
            Gemm gemm = quantized_gemm(&formats[format], m, k, n);
            check_plan(gemm, gpus[gpu]);
            gemm.gain = gemm.gate_weight = operand;
            check_plan(gemm, gpus[gpu]);
        }
    }
}

static void plans_fit_the_gpu(void **state)
{
    (void)state;
    const int sizes[] = {1, 2, 17, 33, 64, 65, 257, 1000, 4096, 28672, 151936, LARGEST_SIZE};
    for (size_t m = 0; sizes[m] < LARGEST_SIZE; m++)
        for (size_t k = 0; k < COUNT(sizes); k++)
            for (size_t n = 0; n < COUNT(sizes); n++)
                check_plans_of_size(sizes[m], sizes[k], sizes[n]);
}

static Plan int4_plan(int m, int k, int n, Gpu gpu)
{
    Gemm gemm = quantized_gemm(format_named("int4"), m, k, n);
    return plan_gemm(&gemm, gpu);
}

static void tile_m_follows_m(void **state)
{
    (void)state;
    const struct {
        int m, tile_m;
    } cases[] = {
        {.m = 1, .tile_m = SIMT_TILE_M}, {.m = 2, .tile_m = 8},   {.m = 8, .tile_m = 8},
        {.m = 9, .tile_m = 16},          {.m = 16, .tile_m = 16}, {.m = 17, .tile_m = 32},
        {.m = 32, .tile_m = 32},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(int4_plan(cases[i].m, 1024, 1024, A100).tile_m, cases[i].tile_m);
    assert_int_equal(int4_plan(1, 4096, 4096, A100).tile_m, 8);
    assert_true(int4_plan(1, 4096, 4096, H100).is_gemv);
    assert_int_equal(int4_plan(4096, 4096, 4096, H100).tile_m, 128);
}

static void splits_follow_k_and_the_gpu(void **state)
{
    (void)state;
    int usual = int4_plan(32, 4096, 1024, H100).splits;
    assert_true(usual >= 4);
    assert_true(int4_plan(32, 128, 1024, H100).splits < usual);
    assert_true(int4_plan(32, 4096, 1024, SMALL_GPU).splits < usual);
    assert_int_equal(int4_plan(32, 4096, 151936, H100).splits, 1);
}

static void a_decode_step_has_one_block_for_each_sm(void **state)
{
    (void)state;
    const int shapes[][2] = {{4096, 6144}, {4096, 4096}, {14336, 4096}, {2048, 3072}, {8192, 2048}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        for (int m = MAX_GEMV_ROWS + 1; m <= 64; m++) {
            Gemm gemm = quantized_gemm(format_named("int4"), m, shapes[i][0], shapes[i][1]);
            Plan plan = plan_gemm(&gemm, H100);
            assert_true(plan.is_alone);
            assert_in_range(plan_footprint(&gemm, plan, H100).n_tiles * plan.splits, 96,
                            H100.sm_count);
        }
    }
}

static Plan router_plan(int m)
{
    Gemm gemm = router_gemm(m, 6144, 128);
    return plan_gemm(&gemm, H100);
}

static void router_tiles_grow_and_splits_shrink_with_m(void **state)
{
    (void)state;
    Plan few = router_plan(32), some = router_plan(2047), many = router_plan(1 << 16);
    assert_true(few.tile_m == 64 && few.tile_n < 64 && few.splits >= 6);
    assert_true(some.tile_m == 128 && some.splits > 1 && some.splits < few.splits);
    assert_true(many.tile_m == 128 && many.tile_n == 64 && many.splits == 1);
}

/* Returns y. */
static float *run_on_cpu(Gemm gemm, CpuKernels kernels)
{
    CpuTasks tasks;
    gemm.y = calloc((size_t)gemm.m * (size_t)gemm.n, sizeof(float));
    assert_true(cpu_prepare_tasks(&gemm, kernels, &tasks));
    for (size_t i = 0; i < tasks.pack_count; i++)
        pack_task(&tasks, i);
    for (size_t i = 0; i < tasks.multiply_count; i++)
        multiply_task(&tasks, i);
    free(tasks.packed_x);
    return gemm.y;
}

/* Arbitrary codes, with scales of a moderate size whether they are f32, E4M3 or E8M0. */
static uint8_t *make_weight(const Gemm *gemm)
{
    StripLayout strip = gemm_strip_layout(gemm);
    size_t size =
        (size_t)(divide_up(gemm->n, PANEL) * divide_up(gemm->k, PANEL) * STRIPS * strip.size);
    uint8_t *weight = malloc(size);
    for (size_t i = 0; i < size; i++) {
        size_t offset = i % (size_t)strip.size;
        if (offset < (size_t)strip.scales)
            weight[i] = (uint8_t)(i * i / 7);
        else if (gemm->format->kind == AFFINE && offset % sizeof(float) == 3)
            weight[i] = 60; /* the top byte of an f32 near 0.01 */
        else
            weight[i] = (uint8_t)(120 + i % 5);
    }
    return weight;
}

static void compare_with_selected_kernel(CpuKernels kernels, Gemm gemm)
{
    gemm.dtype = F32;
    gemm.scale_dtype = F32;
    uint8_t *weight = make_weight(&gemm);
    float *x = malloc((size_t)gemm.m * (size_t)gemm.k * sizeof *x);
    for (int i = 0; i < gemm.m * gemm.k; i++)
        x[i] = sinf((float)i);
    gemm.x = gemm.gain = gemm.bias = gemm.residual = x;
    gemm.weight = gemm.gate_weight = weight;
    gemm.gate_factor = 1;

    float *expected = run_on_cpu(gemm, select_cpu_kernels()), *actual = run_on_cpu(gemm, kernels);
    double squares = 0, squared_errors = 0;
    for (int i = 0; i < gemm.m * gemm.n; i++) {
        squares += pow(expected[i], 2);
        squared_errors += pow(expected[i] - actual[i], 2);
    }
    assert_true(squares > 0 && squared_errors <= 1e-10 * squares);
    free(expected);
    free(actual);
    free(weight);
    free(x);
}

/* One row takes the GEMV path, and 70 are two tiles of the other. */
static void check_kernels(CpuKernels kernels)
{
    EACH_FORMAT (format) {
        for (int block = K_STEP; block <= (format->block ? K_STEP : PANEL); block *= 2) {
            for (int m = 1; m <= 70; m += 69) {
                Gemm gemm = quantized_gemm(format, m, 100, 70);
                gemm.block_size = format->block ? format->block : block;
                gemm.may_round_x = kernels.multiply_int8 != NULL;
                compare_with_selected_kernel(kernels, gemm);
            }
        }
    }
}

static void instruction_sets_agree(void **state)
{
    (void)state;
    check_kernels((CpuKernels){pack_portable, multiply_portable, NULL, finish_portable});
#ifdef WITH_X86
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    check_kernels((CpuKernels){pack_avx2, multiply_avx2, NULL, finish_avx2});
    check_kernels((CpuKernels){pack_avx2, multiply_avx2, multiply_int8_avx2, finish_avx2});
    if (has_avx_vnni())
        check_kernels((CpuKernels){pack_avx2, multiply_avx2, multiply_int8_avx_vnni, finish_avx2});
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_fit_the_gpu),
        cmocka_unit_test(tile_m_follows_m),
        cmocka_unit_test(splits_follow_k_and_the_gpu),
        cmocka_unit_test(a_decode_step_has_one_block_for_each_sm),
        cmocka_unit_test(router_tiles_grow_and_splits_shrink_with_m),
        cmocka_unit_test(instruction_sets_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
