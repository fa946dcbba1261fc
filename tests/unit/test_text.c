#include "harness.h"

#include "base/text.h"

static void ordinary_text_is_printable(void **state)
{
    const char *text = "/layers.0/caf\u00e9 \u6a21\u578b \U0001f600";
    assert_string_equal(printable(*state, text), text);
    assert_string_equal(printable(*state, ""), "");
}

static void controls_are_escaped(void **state)
{
    assert_string_equal(printable(*state, "a\n\x1b[2J\x7f"), "a\\x0a\\x1b[2J\\x7f");
    assert_string_equal(printable(*state, "\xc2\x9b"), "\\xc2\\x9b");
    assert_string_equal(printable(*state, "\xe2\x80\xa8"), "\\xe2\\x80\\xa8");
    const char right_to_left[] = {'\xe2', '\x80', '\xae', 0};
    assert_string_equal(printable(*state, right_to_left), "\\xe2\\x80\\xae");
}

static void invalid_utf8_is_escaped(void **state)
{
    assert_string_equal(printable(*state, "\xff!"), "\\xff!");
    assert_string_equal(printable(*state, "cut \xe6\xa8"), "cut \\xe6\\xa8");
    assert_string_equal(printable(*state, "overlong \xc0\xaf"), "overlong \\xc0\\xaf");
    assert_string_equal(printable(*state, "surrogate \xed\xa0\x80"), "surrogate \\xed\\xa0\\x80");
}

static void sizes_take_binary_units(void **state)
{
    assert_string_equal(format_size(*state, 1023), "1023 B");
    assert_string_equal(format_size(*state, 1024), "1.00 KiB");
    assert_string_equal(format_size(*state, 25 << 19), "12.5 MiB");
    assert_string_equal(format_size(*state, UINT64_MAX), "16.0 EiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ordinary_text_is_printable),
        TEST(controls_are_escaped),
        TEST(invalid_utf8_is_escaped),
        TEST(sizes_take_binary_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
