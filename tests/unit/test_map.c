#include "harness.h"

static void keys_survive_growth(void **state)
{
    enum { KEYS = 5000 };
    Map map = {.arena = *state};
    char *values = NEW(*state, char, KEYS);
    for (int key = 0; key < KEYS; key++) {
        assert_null(map_get(&map, &key, sizeof key));
        void **slot = map_slot(&map, &key, sizeof key);
        assert_null(*slot);
        *slot = &values[key];
    }
    for (int key = 0; key < KEYS; key++) {
        assert_ptr_equal(map_get(&map, &key, sizeof key), &values[key]);
        assert_ptr_equal(*map_slot(&map, &key, sizeof key), &values[key]);
    }
    assert_int_equal(map.count, KEYS);
}

static void keys_are_copied(void **state)
{
    Map map = {.arena = *state};
    char name[] = "query";
    *map_name_slot(&map, name) = &map;
    name[0] = 'Q';
    assert_ptr_equal(map_get_name(&map, "query"), &map);
    assert_null(map_get_name(&map, name));
}

static void keys_may_be_empty_or_differ_only_in_length(void **state)
{
    Map map = {.arena = *state};
    char zeros[4] = {0};
    for (size_t size = 0; size < sizeof zeros; size++)
        *map_slot(&map, zeros, size) = &zeros[size];
    for (size_t size = 0; size < sizeof zeros; size++)
        assert_ptr_equal(map_get(&map, zeros, size), &zeros[size]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keys_survive_growth),
        TEST(keys_are_copied),
        TEST(keys_may_be_empty_or_differ_only_in_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
