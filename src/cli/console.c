#include "cli/console.h"

#include "base/text.h"
#include "os/process.h"

#include <errno.h>
#include <stdlib.h>

#define BOLD_RED "\033[1;31m"
#define BOLD_YELLOW "\033[1;33m"
#define PLAIN "\033[0m"
#define CLEAR_TO_END_OF_LINE "\033[K"

/* In seconds. The bar appears only once the work has lasted long enough to want one. */
#define PROGRESS_DELAY 0.4
#define PROGRESS_INTERVAL 0.1

static bool shows_colour(FILE *stream)
{
    const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");
    return os_is_terminal(stream) && !(refusal && *refusal) &&
           !(terminal && equals(terminal, "dumb"));
}

static void clear_progress(Console *console)
{
    if (console->shows_progress)
        fputs("\r" CLEAR_TO_END_OF_LINE, stderr);
    fflush(stderr);
    console->shows_progress = false;
}

static void show_progress(void *context, uint64_t done, uint64_t total)
{
    static const char full_bar[] = "##############################";
    Console *console = context;
    if (done == total) {
        clear_progress(console);
        return;
    }
    double now = os_seconds();
    if (console->progress_started == 0)
        console->progress_started = now;
    if (now < console->progress_started + PROGRESS_DELAY ||
        now < console->progress_drawn + PROGRESS_INTERVAL || !shows_colour(stderr))
        return;
    console->progress_drawn = now;
    console->shows_progress = true;
    size_t width = strlen(full_bar);
    Arena arena = {0};
    fprintf(stderr, "\rwriting [%-*.*s] %s of %s" CLEAR_TO_END_OF_LINE, (int)width,
            (int)(width * done / total), full_bar, format_size(&arena, done),
            format_size(&arena, total));
    fflush(stderr);
    arena_free(&arena);
}

static void print_problem(const char *kind, const char *colour, const char *text)
{
    if (shows_colour(stderr))
        fprintf(stderr, "rewrite: %s%s" PLAIN ": %s\n", colour, kind, text);
    else
        fprintf(stderr, "rewrite: %s: %s\n", kind, text);
}

static const char *print_output(Console *console, const char *text)
{
    if (fputs(text, stdout) != EOF && fflush(stdout) == 0)
        return NULL;
    error_set(&console->failed_write, "standard output: %s", strerror(errno));
    return console->failed_write.message;
}

static const char *print_message(void *context, rewrite_message_kind kind, const char *text)
{
    Console *console = context;
    clear_progress(console);
    switch (kind) {
    case REWRITE_MESSAGE_OUTPUT: return print_output(console, text);
    case REWRITE_MESSAGE_WARNING: print_problem("warning", BOLD_YELLOW, text); break;
    case REWRITE_MESSAGE_FAILED_CHECK: print_problem("failed", BOLD_RED, text); break;
    case REWRITE_MESSAGE_ERROR: print_problem("error", BOLD_RED, text); break;
    case REWRITE_MESSAGE_DETAIL: fputs(text, stderr); break;
    }
    fflush(stderr);
    return NULL;
}

void console_attach(Console *console, rewrite_job *job)
{
    rewrite_set_listener(job, print_message, console);
    rewrite_set_progress(job, show_progress, console);
    rewrite_set_color(job, shows_colour(stdout));
}
