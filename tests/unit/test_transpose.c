#include "harness.h"

#include "weights/transpose.h"

#include <string.h>

/* `slack` bytes come before each matrix and after each row, and must stay as they are. */
static void check_transpose(size_t rows, size_t columns, size_t item, size_t slack)
{
    Arena arena = {0};
    size_t in_stride = columns * item + slack, out_stride = rows * item + slack;
    size_t size = slack + columns * out_stride;
    const char *in = noise(&arena, slack + rows * in_stride) + slack;
    char *actual = noise(&arena, size), *expected = arena_copy(&arena, actual, size, 1);
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            memcpy(expected + slack + column * out_stride + row * item,
                   in + row * in_stride + column * item, item);
    transpose(actual + slack, out_stride, in, in_stride, rows, columns, item);
    if (memcmp(actual, expected, size) != 0)
        fail_test("%zu by %zu items of %zu bytes", rows, columns, item);
    arena_free(&arena);
}

/* On both sides of the edges of the vector kernels' blocks. */
static void check_all_sizes(size_t slack)
{
    static const size_t sides[] = {0, 1, 7, 15, 16, 17, 31, 32, 33, 64, 97};
    for (size_t item = 1; item <= 16; item *= 2)
        for (size_t i = 0; i < COUNT(sides); i++)
            for (size_t j = 0; j < COUNT(sides); j++)
                check_transpose(sides[i], sides[j], item, slack);
}

static void dense_matrices_match_a_plain_loop(void **state)
{
    (void)state;
    check_all_sizes(0);
}

static void unaligned_matrices_match_a_plain_loop(void **state)
{
    (void)state;
    check_all_sizes(3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_matrices_match_a_plain_loop),
        cmocka_unit_test(unaligned_matrices_match_a_plain_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
