/* Words and numbers for people to read. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline bool equals(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

bool equals_but_for_case(const char *a, const char *b);
/* Bytewise. */
void sort_strings(Strings strings);

/* Someone else's text, made safe for a terminal and valid as UTF-8: control characters, direction
 * overrides and stray bytes become \xNN. */
const char *printable(Arena *arena, const char *text);

/* "612 B", "2.30 GiB". */
const char *format_size(Arena *arena, uint64_t bytes);

bool is_among(Strings names, const char *name);
/* The non-empty runs of `text` between any of the `separators`. */
Strings split_words(Arena *arena, const char *text, const char *separators);
const char *join(Arena *arena, Strings words, const char *separator);

/* The ending that makes a noun agree with its count. */
static inline const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}
