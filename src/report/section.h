/* A part of a report that every output format shows in its own way: a sentence, then a table. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

enum { MOST_COLUMNS = 6 };

/* All text is printable, and not yet escaped for any format. */
typedef struct SectionRow {
    const char *cells[MOST_COLUMNS]; /* NULL after the last; that one spans the columns left */
    bool is_failure;
} SectionRow;

typedef struct Section {
    const char *title;
    const char *lead;                   /* or NULL */
    const char *headings[MOST_COLUMNS]; /* NULL after the last; a table may have none */
    VEC(SectionRow) rows;
} Section;
typedef VEC(Section) Sections;
