/* Results go to stdout; warnings, errors and progress to stderr. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <cJSON.h>
#include <stdint.h>
#include <stdio.h>

/* Whether a stream is a terminal, and NO_COLOR is not set. */
bool shows_colour(FILE *stream);

/* "rewrite: KIND: text" on stderr, on one line. */
void print_problem(const char *kind, const char *text);

/* Writes to stdout, and frees the buffer. */
MUST_CHECK bool print_result(Buffer *text, Error *err);
/* Appends the document and a line break, and deletes it. */
void append_json(Buffer *out, cJSON *document);

/* A bar on a terminal, once the work has lasted long enough to want one. Start it zeroed. */
typedef struct ProgressBar {
    double start, last;
    bool is_shown;
} ProgressBar;

void show_progress(void *bar, uint64_t done, uint64_t total);
void clear_progress(ProgressBar *bar);
