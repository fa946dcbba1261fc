#include "base/text.h"

#include "base/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utf8proc.h>

/* Bytes that are not UTF-8 have no case. */
bool equals_but_for_case(const char *a, const char *b)
{
    const uint8_t *at[] = {(const uint8_t *)a, (const uint8_t *)b};
    int32_t letters[COUNT(at)];
    do {
        for (size_t i = 0; i < COUNT(at); i++) {
            utf8proc_ssize_t length = utf8proc_iterate(at[i], -1, &letters[i]);
            letters[i] = length > 0 ? utf8proc_tolower(letters[i]) : -*at[i];
            at[i] += MAX(length, 1);
        }
    } while (letters[0] && letters[0] == letters[1]);
    return letters[0] == letters[1];
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void sort_strings(Strings strings)
{
    if (strings.count)
        qsort((void *)strings.at, strings.count, sizeof *strings.at, compare_strings);
}

static bool is_harmless(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);
    bool overrides_direction = (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
    return category != UTF8PROC_CATEGORY_CC && category != UTF8PROC_CATEGORY_ZL &&
           category != UTF8PROC_CATEGORY_ZP && !overrides_direction;
}

const char *printable(Arena *arena, const char *text)
{
    Buffer out = {0};
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        int32_t c;
        utf8proc_ssize_t length = utf8proc_iterate(at, -1, &c);
        if (length > 0 && is_harmless(c)) {
            buffer_append(&out, at, (size_t)length);
            at += length;
        } else {
            buffer_printf(&out, "\\x%02x", *at++);
        }
    }
    return buffer_finish(&out, arena);
}

const char *format_size(Arena *arena, uint64_t bytes)
{
    if (bytes < 1024)
        return arena_printf(arena, "%" PRIu64 " B", bytes);
    const char *unit = "KMGTPE";
    double size = (double)bytes / 1024;
    for (; size >= 1024; unit++)
        size /= 1024;
    return arena_printf(arena, "%.*f %ciB", size < 10 ? 2 : 1, size, *unit);
}

bool is_among(Strings names, const char *name)
{
    EACH (each, names)
        if (equals(*each, name))
            return true;
    return false;
}

Strings split_words(Arena *arena, const char *text, const char *separators)
{
    Strings words = {0};
    for (text += strspn(text, separators); *text; text += strspn(text, separators)) {
        size_t length = strcspn(text, separators);
        PUSH(arena, &words, arena_printf(arena, "%.*s", (int)length, text));
        text += length;
    }
    return words;
}

const char *join(Arena *arena, Strings words, const char *separator)
{
    Buffer out = {0};
    EACH (word, words)
        buffer_printf(&out, "%s%s", word == words.at ? "" : separator, *word);
    return buffer_finish(&out, arena);
}
