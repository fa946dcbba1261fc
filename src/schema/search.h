/* Binary search in the generated tables, where an operator has many rows. */
#pragma once

#include <stddef.h>

typedef struct Range {
    size_t first, count;
} Range;

/* The rows that compare equal to `key`. bsearch() would find only some row among them. */
static inline Range equal_range(const void *rows, size_t count, size_t size, const void *key,
                                int (*compare)(const void *row, const void *key))
{
    Range range = {0};
    for (size_t end = count; range.first < end;) {
        size_t middle = (range.first + end) / 2;
        if (compare((const char *)rows + middle * size, key) < 0)
            range.first = middle + 1;
        else
            end = middle;
    }
    while (range.first + range.count < count &&
           compare((const char *)rows + (range.first + range.count) * size, key) == 0)
        range.count++;
    return range;
}
