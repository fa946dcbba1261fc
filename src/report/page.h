/* What a reviewer is shown, as HTML or as Markdown. */
#pragma once

#include "report/run.h"
#include "report/section.h"

typedef struct Page {
    const char *paths[SIDES];
    /* Any of these may be NULL. */
    const Run *run;
    const Diff *diff;
    const Verification *verification;
} Page;

/* The page's verdict in a sentence, or NULL if it has none. */
const char *page_verdict(const Page *page, bool *is_failure);
/* The gates, the warnings and the verification. */
Sections page_sections(const Page *page, Arena *arena);

/* One page that needs no network and runs no script. */
void print_html(Buffer *out, const Page *page);
/* For a pull request or a job summary. */
void print_markdown(Buffer *out, const Page *page);
