/* The shell's wildcards. */
#pragma once

#include <stdbool.h>

/* `*`, `?` and `[...]` match any bytes, slashes and leading dots too. */
bool glob_matches(const char *glob, const char *text);
