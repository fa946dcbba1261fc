#include "harness.h"

#include "base/glob.h"

#include <string.h>

#ifdef __GLIBC__
#include <fnmatch.h>
#endif

static void wildcards_sets_and_quotes(void **state)
{
    (void)state;
    const struct {
        const char *glob, *matched, *missed;
    } cases[] = {
        {"*", "", NULL},
        {"*.mlp.*", "/layers.0.mlp.up", "mlp.up"},
        {"a*b*c", "abbcbc", "abbcb"},
        {"layers.?.q", "layers.7.q", "layers.17.q"},
        {"layers.[0-2].*", "layers.2.q", "layers.3.q"},
        {"[!0-2]", "3", "1"},
        {"[^a]", "\xff", "a"},
        {"[]-]", "]", "a"},
        {"[[:digit:]x]", "7", "a"},
        {"[a", "[a", "a"},
        {"\\*", "*", "a"},
        {"Gemm", "Gemm", "gemm"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        if (!glob_matches(cases[i].glob, cases[i].matched) ||
            (cases[i].missed && glob_matches(cases[i].glob, cases[i].missed)))
            fail_test("%s", cases[i].glob);
}

#ifdef __GLIBC__
/* The digits of `number` are letters of the alphabet. Every word has a number. */
static void spell(char *word, size_t number, const char *alphabet)
{
    for (; number; number = (number - 1) / strlen(alphabet))
        *word++ = alphabet[(number - 1) % strlen(alphabet)];
    *word = '\0';
}

/* POSIX leaves a pattern undefined that ends in the midst of a range or after a backslash. */
static void short_patterns_match_as_with_fnmatch(void **state)
{
    (void)state;
    enum { UP_TO_FIVE_LETTERS = 66430, UP_TO_TWO_LETTERS = 43 };
    char glob[8], text[8];
    for (size_t i = 1; i < UP_TO_FIVE_LETTERS; i++) {
        spell(glob, i, "ac*?[]!-\\");
        for (size_t j = 0; j < UP_TO_TWO_LETTERS && !strchr("-\\", glob[strlen(glob) - 1]); j++) {
            spell(text, j, "ab[]-\\");
            if (glob_matches(glob, text) != (fnmatch(glob, text, 0) == 0))
                fail_test("%s on %s", glob, text);
        }
    }
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(wildcards_sets_and_quotes),
#ifdef __GLIBC__
        TEST(short_patterns_match_as_with_fnmatch),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
