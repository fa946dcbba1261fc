/* A part of a report that every output format shows in its own way: a sentence, then a table. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>

enum { MOST_COLUMNS = 8 };

/* Text may be anyone's: each format makes it printable, and escapes it. */
typedef struct SectionRow {
    const char *cells[MOST_COLUMNS]; /* NULL after the last; that one spans the columns left */
    bool is_failure;
} SectionRow;

typedef struct Section {
    const char *title;
    const char *lead;                   /* or NULL */
    const char *headings[MOST_COLUMNS]; /* NULL after the last */
    VEC(SectionRow) rows;
} Section;
typedef VEC(Section) Sections;

static inline int cell_count(const char *const cells[MOST_COLUMNS])
{
    int count = 0;
    while (count < MOST_COLUMNS && cells[count])
        count++;
    return count;
}

/* For a terminal, in aligned columns. */
void print_sections(Buffer *out, Sections sections);
