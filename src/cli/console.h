/* Shows what a job says: results on stdout; warnings, errors and progress on stderr. */
#pragma once

#include "base/error.h"
#include "rewrite.h"

/* Start it zeroed. */
typedef struct Console {
    double progress_started, progress_drawn; /* in seconds */
    bool shows_progress;
    Error failed_write;
} Console;

/* The console must last as long as the job runs. */
void console_attach(Console *console, rewrite_job *job);
