#include "cli/console.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

bool shows_colour(FILE *stream)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return isatty(fileno(stream)) && !(refusal && *refusal) &&
           !(terminal && equals(terminal, "dumb"));
}

void print_problem(const char *kind, const char *text)
{
    Arena arena = {0};
    const char *colour = !shows_colour(stderr)     ? ""
                         : equals(kind, "warning") ? "\033[1;33m"
                                                   : "\033[1;31m";
    fprintf(stderr, "rewrite: %s%s%s: %s\n", colour, kind, *colour ? "\033[0m" : "",
            printable(&arena, text));
    arena_free(&arena);
}

bool print_result(Buffer *text, Error *err)
{
    bool ok = !text->size ||
              (fwrite(text->bytes, 1, text->size, stdout) == text->size && fflush(stdout) == 0);
    if (!ok)
        error_set(err, "standard output: %s", strerror(errno));
    buffer_free(text);
    return ok;
}

void append_json(Buffer *out, cJSON *document)
{
    char *text = cJSON_Print(document);
    buffer_printf(out, "%s\n", text);
    cJSON_free(text);
    cJSON_Delete(document);
}

void show_progress(void *bar, uint64_t done, uint64_t total)
{
    enum { WIDTH = 30 };
    ProgressBar *progress = bar;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    double now = (double)clock.tv_sec + 1e-9 * (double)clock.tv_nsec;
    if (progress->start == 0)
        progress->start = now;
    if (now < progress->start + 0.4 || now < progress->last + 0.1 || !shows_colour(stderr))
        return;
    progress->last = now;
    progress->is_shown = true;
    Arena arena = {0};
    fprintf(stderr, "\rwriting [%-*.*s] %s of %s\033[K", WIDTH, (int)(WIDTH * done / total),
            "##############################", format_size(&arena, done),
            format_size(&arena, total));
    arena_free(&arena);
}

void clear_progress(ProgressBar *bar)
{
    if (bar->is_shown)
        fputs("\r\033[K", stderr);
    bar->is_shown = false;
}
