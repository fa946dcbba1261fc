#include "harness.h"

static Dim symbol(Arena *arena, SizeRole role)
{
    return dim_symbol(arena, (Symbol){.id = role, .role = role});
}

static void polynomials_have_one_form(void **state)
{
    Dim a = symbol(*state, ROLE_BATCH), b = symbol(*state, ROLE_SEQUENCE);
    assert_true(dim_equal(dim_add(a, b), dim_add(b, a)));
    assert_true(dim_equal(dim_mul(a, b), dim_mul(b, a)));
    assert_true(
        dim_equal(dim_mul(dim_add(a, b), dim_sub(a, b)), dim_sub(dim_mul(a, a), dim_mul(b, b))));
    assert_false(dim_equal(a, b));
    assert_false(dim_equal(a, dim_add(a, dim_of(1))));
}

static void symbols_that_cancel_leave_a_number(void **state)
{
    Dim a = symbol(*state, ROLE_BATCH);
    assert_true(dim_is(dim_sub(dim_add(a, dim_of(3)), a), 3));
    assert_true(dim_is(dim_mul(a, dim_of(0)), 0));
}

static void division_is_exact_or_unknown(void **state)
{
    Dim a = symbol(*state, ROLE_BATCH), b = symbol(*state, ROLE_SEQUENCE);
    Dim size = dims_product((Dim[]){a, b, dim_of(12)}, 3);
    assert_true(dim_equal(dim_div(size, dim_mul(a, dim_of(4))), dim_mul(b, dim_of(3))));
    assert_true(dim_is(dim_div(size, dim_mul(a, b)), 12));
    assert_true(dim_is_unknown(dim_div(size, dim_of(5))));
    assert_true(dim_is_unknown(dim_div(dim_add(a, dim_of(1)), a)));
    assert_true(dim_is_unknown(dim_div(a, b)));
    assert_true(dim_is_unknown(dim_div(a, dim_of(0))));
}

static void the_unknown_spreads_and_equals_nothing(void **state)
{
    Dim unknown = dim_unknown();
    assert_false(dim_equal(unknown, unknown));
    assert_false(dim_at_most(unknown, unknown));
    assert_true(dim_is_unknown(dim_sub(unknown, unknown)));
    assert_true(dim_is_unknown(dim_add(symbol(*state, ROLE_PAST), unknown)));
}

static void what_does_not_fit_is_unknown(void **state)
{
    Dim a = symbol(*state, ROLE_BATCH), power = a, sum = a;
    assert_true(dim_is_unknown(dim_add(dim_of(INT64_MAX), dim_of(1))));
    assert_true(dim_is_unknown(dim_div(dim_of(INT64_MIN), dim_of(-1))));
    assert_true(dim_is_unknown(dim_mul(dim_mul(a, dim_of(INT64_MAX)), dim_of(2))));
    for (int i = 0; i < MAX_FACTORS; i++)
        power = dim_mul(power, a);
    assert_true(dim_is_unknown(power));
    for (uint32_t i = 0; i < MAX_TERMS; i++)
        sum = dim_add(sum, dim_symbol(*state, (Symbol){.id = ROLE_COUNT + i}));
    assert_true(dim_is_unknown(sum));
}

static void order_holds_for_every_size(void **state)
{
    Dim past = symbol(*state, ROLE_PAST), fresh = symbol(*state, ROLE_SEQUENCE);
    assert_true(dim_at_most(dim_of(0), past));
    assert_true(dim_at_most(past, dim_add(past, fresh)));
    assert_false(dim_at_most(dim_of(1), past));
    assert_false(dim_at_most(past, fresh));
    assert_false(dim_at_most(past, dim_of(1 << 20)));
}

static void evaluation_needs_a_role_for_each_symbol(void **state)
{
    const int64_t sizes[ROLE_COUNT] = {[ROLE_BATCH] = 2, [ROLE_SEQUENCE] = 3, [ROLE_PAST] = 5};
    Dim total = dim_add(symbol(*state, ROLE_PAST), symbol(*state, ROLE_SEQUENCE));
    Dim size = dim_sub(dim_mul(symbol(*state, ROLE_BATCH), total), dim_of(1));
    int64_t value;
    assert_true(dim_evaluate(size, sizes, &value));
    assert_int_equal(value, 15);
    assert_false(dim_evaluate(dim_add(size, symbol(*state, NO_ROLE)), sizes, &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(polynomials_have_one_form),
        TEST(symbols_that_cancel_leave_a_number),
        TEST(division_is_exact_or_unknown),
        TEST(the_unknown_spreads_and_equals_nothing),
        TEST(what_does_not_fit_is_unknown),
        TEST(order_holds_for_every_size),
        TEST(evaluation_needs_a_role_for_each_symbol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
