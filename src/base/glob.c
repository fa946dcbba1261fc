#include "base/glob.h"

#include <stdio.h>
#include <string.h>
#include <wctype.h>

/* Takes one byte, which may be quoted. At the end of the pattern it gives 0, and stays there. */
static unsigned char take_byte(const char **glob)
{
    *glob += **glob == '\\';
    return **glob ? (unsigned char)*(*glob)++ : 0;
}

/* Takes one member of a set: a class such as [:digit:], a range, or a byte. */
static bool take_member(const char **glob, unsigned char byte)
{
    enum { LAST_ASCII = 127 };
    char name[sizeof "xdigit"];
    int length = 0;
    if (sscanf(*glob, "[:%6[a-z]:]%n", name, &length) == 1 && length) {
        *glob += length;
        return byte <= LAST_ASCII && wctype(name) && iswctype(byte, wctype(name));
    }
    unsigned char first = take_byte(glob), last = first;
    if ((*glob)[0] == '-' && (*glob)[1] != ']') {
        ++*glob;
        last = take_byte(glob);
    }
    return first <= byte && byte <= last;
}

/* Takes whatever stands for one byte, and says whether it matches this one, which is not 0. */
static bool take_item(const char **glob, unsigned char byte)
{
    if (**glob == '?') {
        ++*glob;
        return true;
    }
    if (**glob != '[')
        return take_byte(glob) == byte;
    const char *at = *glob + 1;
    bool is_negated = *at == '!' || *at == '^', is_member = false;
    at += is_negated;
    do
        is_member |= take_member(&at, byte);
    while (*at && *at != ']');
    /* A bracket that is never closed stands for itself. */
    *glob = *at ? at + 1 : *glob + 1;
    return *at ? is_member != is_negated : byte == '[';
}

bool glob_matches(const char *glob, const char *text)
{
    /* After a mismatch, the latest star takes one more byte. Earlier ones never need to. */
    const char *after_star = NULL, *retried = NULL;
    while (*text) {
        if (*glob == '*') {
            after_star = ++glob;
            retried = text;
        } else if (!take_item(&glob, (unsigned char)*text++)) {
            if (!after_star)
                return false;
            glob = after_star;
            text = ++retried;
        }
    }
    return !glob[strspn(glob, "*")];
}
