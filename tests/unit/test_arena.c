#include "harness.h"

#include <stdalign.h>
#include <string.h>

static void blocks_are_zeroed_aligned_and_apart(void **state)
{
    static const size_t sizes[] = {1, 3, 17, 4096, 1, 1 << 20, 5, 70000, 70000, 2};
    unsigned char *blocks[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++) {
        blocks[i] = arena_alloc(*state, sizes[i], 1);
        assert_int_equal((uintptr_t)blocks[i] % alignof(int64_t), 0);
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(blocks[i][j], 0);
        memset(blocks[i], (int)i + 1, sizes[i]);
    }
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (size_t j = 0; j < sizes[i]; j++)
            assert_int_equal(blocks[i][j], i + 1);
}

static void a_freed_arena_can_be_used_again(void **state)
{
    *NEW(*state, int, 1) = 7;
    arena_free(*state);
    assert_int_equal(*NEW(*state, int, 1), 0);
}

static void printed_text_may_be_long(void **state)
{
    const char *text = arena_printf(*state, "%100000d!", 7);
    assert_int_equal(strlen(text), 100001);
    assert_string_equal(text + 99998, " 7!");
}

static void vectors_keep_their_items_as_they_grow(void **state)
{
    VEC(int) up = {0}, down = {0};
    for (int i = 0; i < 1000; i++) {
        PUSH(*state, &up, i);
        PUSH(*state, &down, -i);
    }
    int count = 0;
    EACH (item, up) {
        assert_int_equal(*item, count);
        assert_int_equal(down.at[count++], -*item);
    }
    assert_int_equal(count, 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(blocks_are_zeroed_aligned_and_apart),
        TEST(a_freed_arena_can_be_used_again),
        TEST(printed_text_may_be_long),
        TEST(vectors_keep_their_items_as_they_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
