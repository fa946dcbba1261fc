/* What the Python tests cannot reach: the plans for CUDA, and the CPU code that this processor
 * would not pick. Buffers have their exact sizes, for the sanitizers. */
#include "base/arena.h"
#include "cpu/cpu.h"
#include "cuda/plan.h"

#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static const Chip H100 = {.multiprocessors = 132, .shared_bytes = 227 << 10, .is_hopper = true},
                  A100 = {.multiprocessors = 108, .shared_bytes = 163 << 10},
                  SMALL = {.multiprocessors = 16, .shared_bytes = 99 << 10};

static Product product_of(const Format *format, int m, int k, int n)
{
    return (Product){.format = format,
                     .m = m,
                     .n = n,
                     .k = k,
                     .block = format && format->block ? format->block : 16,
                     .factor = 1,
                     .dtype = F16};
}

static void check_plan(const Product *product, Chip chip)
{
    Plan plan = plan_product(product, chip);
    Footprint is = footprint_of(product, plan, chip);
    assert_in_range(plan.splits, 1, MIN(MOST_SPLITS, divide_up(product->k, PANEL)));
    assert_in_range(plan.stages, FEWEST_STAGES, MOST_STAGES);
    assert_in_range(is.shared_bytes, 1, chip.shared_bytes);
    assert_in_range(is.threads, THREADS_FOR(1),
                    THREADS_FOR(product->format ? MOST_GROUPS(plan.rows) : MOST_ROUTER_GROUPS));
    assert_int_equal(is.parts_scratch > 0, plan.splits > 1 && !chip.is_hopper);
    assert_int_equal(is.x_scratch > 0, product->k % 8 != 0);
}

static void plans_stay_within_the_chip(void **state)
{
    (void)state;
    const int sizes[] = {1, 2, 17, 33, 64, 65, 257, 1000, 4096, 28672, 151936, LARGEST_SIZE};
    const size_t count = COUNT(sizes);
    for (size_t format = 0; format <= COUNT(formats); format++) {
        for (size_t i = 0; i < count * count * (count - 1); i++) {
            Product product =
                product_of(format < COUNT(formats) ? &formats[format] : NULL,
                           sizes[i / count / count], sizes[i / count % count], sizes[i % count]);
            check_plan(&product, H100);
            check_plan(&product, A100);
            check_plan(&product, SMALL);
        }
    }
}

static Plan plan_for(const char *format, int m, int k, int n, Chip chip)
{
    Product product = product_of(format ? format_named(format) : NULL, m, k, n);
    return plan_product(&product, chip);
}

static void rows_choose_the_engine(void **state)
{
    (void)state;
    const int cases[][2] = {{1, 1}, {2, 8}, {8, 8}, {9, 16}, {16, 16}, {17, 32}, {32, 32}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_int_equal(plan_for("int4", cases[i][0], 1024, 1024, H100).rows, cases[i][1]);
    assert_int_equal(plan_for("int4", 1, 4096, 4096, H100).rows, 8);
    assert_int_equal(plan_for("int4", 4096, 4096, 4096, H100).rows, 128);
}

static void splits_follow_k_and_the_chip(void **state)
{
    (void)state;
    int usual = plan_for("int4", 32, 4096, 1024, H100).splits;
    assert_true(usual >= 4);
    assert_true(plan_for("int4", 32, 128, 1024, H100).splits < usual);
    assert_true(plan_for("int4", 32, 4096, 1024, SMALL).splits < usual);
    assert_int_equal(plan_for("int4", 32, 4096, 151936, H100).splits, 1);
}

static void routers_go_from_narrow_and_split_to_wide_and_whole(void **state)
{
    (void)state;
    Plan few = plan_for(NULL, 32, 6144, 128, H100), some = plan_for(NULL, 2047, 6144, 128, H100),
         many = plan_for(NULL, 1 << 16, 6144, 128, H100);
    assert_true(few.rows == 64 && few.outputs < 64 && few.splits >= 6);
    assert_true(some.rows == 128 && some.splits > 1 && some.splits < few.splits);
    assert_true(many.rows == 128 && many.outputs == 64 && many.splits == 1);
}

static float *run(Product product, Task *instead)
{
    CpuJob job;
    product.y = calloc((size_t)product.m * (size_t)product.n, sizeof(float));
    assert_true(cpu_prepare(&product, &job));
    for (size_t i = 0; i < job.tasks; i++)
        (instead ? instead : job.run)(&job, i);
    free(job.x);
    return product.y;
}

static void check_against_the_chosen(Task *other)
{
    for (size_t i = 0; i < 2 * COUNT(formats); i++) {
        Product product = product_of(&formats[i / 2], i % 2 ? 70 : 1, 100, 70);
        product.dtype = product.scale_dtype = F32;
        StripLayout strip = strips_of(&product);
        size_t size = (size_t)strip.size * 2 * 2 * STRIPS, count = (size_t)product.m * 100;
        uint8_t *weight = malloc(size);
        float *x = malloc(count * sizeof *x);
        for (size_t j = 0; j < size; j++) {
            size_t place = j % (size_t)strip.size;
            bool is_exponent =
                product.format->kind == AFFINE && place >= (size_t)strip.scales && place % 4 == 3;
            weight[j] = (uint8_t)(place < (size_t)strip.scales ? j * j / 7
                                  : is_exponent                ? 60
                                                               : 120 + j % 5);
        }
        for (size_t j = 0; j < count; j++)
            x[j] = sinf((float)j);
        product.x = x;
        product.weight = weight;
        float *chosen = run(product, NULL), *given = run(product, other);
        double squares = 0, errors = 0;
        for (int j = 0; j < product.m * product.n; j++) {
            squares += pow(chosen[j], 2);
            errors += pow(chosen[j] - given[j], 2);
        }
        assert_true(squares > 0 && errors <= 1e-10 * squares);
        free(chosen), free(given), free(weight), free(x);
    }
}

static void other_processors_agree(void **state)
{
    (void)state;
    check_against_the_chosen(multiply_portable);
#ifdef WITH_X86
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        check_against_the_chosen(multiply_avx2);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_stay_within_the_chip),
        cmocka_unit_test(rows_choose_the_engine),
        cmocka_unit_test(splits_follow_k_and_the_chip),
        cmocka_unit_test(routers_go_from_narrow_and_split_to_wide_and_whole),
        cmocka_unit_test(other_processors_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
