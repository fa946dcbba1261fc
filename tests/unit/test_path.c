#include "harness.h"

#include "os/file.h"
#include "os/path.h"
#include "os/path_rules.h"

static void paths_come_apart_and_join(void **state)
{
    const struct {
        const char *path, *folder, *last_name, *joined;
        bool is_absolute;
    } cases[] = {
        {"a", ".", "a", "a/x", false},
        {".", ".", ".", "x", false},
        {"a//b/", "a", "b", "a//b/x", false},
        {"/a", "/", "a", "/a/x", true},
        {"/", "/", "", "/x", true},
#ifdef _WIN32
        {"a\\b", "a", "b", "a\\b\\x", false},
        {"a/b\\c\\", "a/b", "c", "a/b\\c\\x", false},
        {"\\a", "\\", "a", "\\a\\x", true},
        {"C:\\a", "C:\\", "a", "C:\\a\\x", true},
        {"C:/", "C:/", "", "C:/x", true},
        {"C:a", "C:", "a", "C:a/x", true},
        {"C:", "C:", "", "C:x", true},
        {"\\\\server\\share\\a", "\\\\server\\share\\", "a", "\\\\server\\share\\a\\x", true},
        {"//server/share", "//server/share", "", "//server/share/x", true},
        {"\\\\?\\C:\\a", "\\\\?\\C:\\", "a", "\\\\?\\C:\\a\\x", true},
        {"//?/UNC/server/share/a", "//?/UNC/server/share/", "a", "//?/UNC/server/share/a/x", true},
#else
        {"C:\\a", ".", "C:\\a", "C:\\a/x", false},
        {"a:", ".", "a:", "a:/x", false},
#endif
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_string_equal(path_folder(*state, cases[i].path), cases[i].folder);
        assert_string_equal(path_last_name(*state, cases[i].path), cases[i].last_name);
        assert_string_equal(path_join(*state, cases[i].path, "x"), cases[i].joined);
        assert_int_equal(path_is_absolute(cases[i].path), cases[i].is_absolute);
    }
}

static void a_folder_is_not_under_one_that_its_name_begins_with(void **state)
{
    (void)state;
    assert_string_equal(path_under("/a/b/c", "/a"), "b/c");
    assert_string_equal(path_under("/a", "/"), "a");
    assert_string_equal(path_under("C:/a", "C:/"), "a");
    assert_null(path_under("/ab/c", "/a"));
}

/* The file system decides: "Ü" is "ü" to it, or not. */
static void another_spelling_is_the_same_entry_and_a_hard_link_is_not(void **state)
{
    const char *file = scratch_path(*state, "\xc3\x9c.data"), *link = scratch_path(*state, "link");
    const char *respelt = scratch_path(*state, "\xc3\xbc.DATA");
    assert_int_equal(path_replaces(*state, respelt, file), USUALLY_IGNORES_CASE);
    write_file(file, "", 0);
    assert_true(os_link(file, link));
    assert_int_equal(path_replaces(*state, respelt, file), os_entry_exists(respelt));
    assert_true(path_replaces(*state, scratch_path(*state, "./link"), link));
    assert_false(path_replaces(*state, link, file));
    assert_false(path_replaces(*state, respelt, link));
    assert_true(os_remove(file) && os_remove(link));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(paths_come_apart_and_join),
        TEST(a_folder_is_not_under_one_that_its_name_begins_with),
        TEST(another_spelling_is_the_same_entry_and_a_hard_link_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
