/* The CUDA planner, which needs no GPU. */
#include "base/arena.h"
#include "cuda/plan.h"

#include <setjmp.h>
#include <stdalign.h>
#include <stdlib.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_fit_the_gpu),
        cmocka_unit_test(tile_m_follows_m),
        cmocka_unit_test(splits_follow_k_and_the_gpu),
        cmocka_unit_test(a_decode_step_has_one_block_for_each_sm),
        cmocka_unit_test(router_tiles_grow_and_splits_shrink_with_m),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
