/* cJSON's own parser and printer are the reference. */
#include "harness.h"

#include "base/json.h"
#include "base/json_parse.h"

#include <math.h>

static const cJSON *parsed(Arena *arena, const char *text)
{
    JsonFault fault;
    return json_parse(text, arena, &fault);
}

static void documents_are_read_as_cjson_reads_them(void **state)
{
    static const char *const texts[] = {
        "null",
        " [true,false ,\r\n\t{}, [ ], \"\"] ",
        "\xef\xbb\xbf{\"a\": {\"b\": [1, -2.5, 1e-3, 6.02E+23, -0]}, \"\": 0}",
        "\"\\b\\f\\n\\r\\t\\\"\\\\\\/ \\u0041\\u00e9\\u6A21\\ud83d\\ude00 caf\xc3\xa9\"",
    };
    for (size_t i = 0; i < COUNT(texts); i++) {
        cJSON *expected = cJSON_Parse(texts[i]);
        assert_true(cJSON_Compare(parsed(*state, texts[i]), expected, true));
        cJSON_Delete(expected);
    }
}

static void python_words_are_read(void **state)
{
    const cJSON *item = parsed(*state, "[Infinity, -Infinity, NaN, \"NaN\"]")->child;
    assert_true(item->valuedouble == INFINITY && item->next->valuedouble == -INFINITY);
    assert_true(cJSON_IsNull(item->next->next));
    assert_string_equal(item->next->next->next->valuestring, "NaN");
}

static void faults_are_located(void **state)
{
    static const struct {
        const char *text, *rest;
        int line;
    } cases[] = {
        {.text = "", .rest = "", .line = 1},
        {.text = "[1,\n]", .rest = "]", .line = 2},
        {.text = "{\"a\": 1,\n\n}", .rest = "}", .line = 3},
        {.text = "{'a': 1}", .rest = "'a': 1}", .line = 1},
        {.text = "{\"a\" 1}", .rest = "1}", .line = 1},
        {.text = "[1] // more", .rest = "// more", .line = 1},
        {.text = "[0x10]", .rest = "x10]", .line = 1},
        {.text = "[+1]", .rest = "+1]", .line = 1},
        {.text = "[-]", .rest = "-]", .line = 1},
        {.text = "[\"a\nb", .rest = "a\nb", .line = 1},
        {.text = "\"\\", .rest = "\\", .line = 1},
        {.text = "\"\\q\"", .rest = "\\q\"", .line = 1},
        {.text = "\"\\u12", .rest = "\\u12", .line = 1},
        {.text = "\"\\ud83d!\"", .rest = "!\"", .line = 1},
        {.text = "\"\\ude00!\"", .rest = "!\"", .line = 1},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        JsonFault fault;
        assert_null(json_parse(cases[i].text, *state, &fault));
        assert_string_equal(fault.at, cases[i].rest);
        assert_int_equal(fault.line, cases[i].line);
    }
}

static void items_know_their_line_and_key(void **state)
{
    Json json = {.path = "f", .root = parsed(*state, "{\"a\":\n[1,\n2]}")};
    assert_string_equal(json_locate(&json, json.root, *state), "f:1: the document");
    assert_string_equal(json_locate(&json, json.root->child->child->next, *state), "f:3: 'a'");
}

static void numbers_are_printed_as_cjson_prints_them(void **state)
{
    const double numbers[] = {0, -7, 0.1, 1.0 / 3, 0.1 + 0.2, 1e-300, 0x1p53, 1e15, INFINITY, NAN};
    cJSON *list = cJSON_CreateDoubleArray(numbers, COUNT(numbers));
    char *expected = cJSON_Print(list);
    Buffer text = {0};
    json_print(&text, list);
    assert_string_equal(buffer_finish(&text, *state), arena_printf(*state, "%s\n", expected));
    cJSON_free(expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(documents_are_read_as_cjson_reads_them),
        TEST(python_words_are_read),
        TEST(faults_are_located),
        TEST(items_know_their_line_and_key),
        TEST(numbers_are_printed_as_cjson_prints_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
