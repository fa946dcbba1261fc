/* The shell's wildcards, as POSIX has them in the "C" locale. Windows has no fnmatch(), and a
 * pattern must select the same weights on every system. */
#pragma once

#include <stdbool.h>

/* `*`, `?` and `[...]` match any bytes, slashes and leading dots too. A backslash quotes the next
 * byte. */
bool glob_matches(const char *glob, const char *text);
