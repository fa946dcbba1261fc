/* The commands. Each finds its options and the table of providers in the job, and fills job->err
 * only for REWRITE_ERROR. */
#pragma once

#include "job/job.h"

typedef rewrite_status CommandFunction(Job *job);
CommandFunction run_rewrite, run_inspect, run_diff, run_verify, run_list;
CommandFunction run_help, run_version, run_manual, run_completion;

/* The first four, where an operand is a folder. The second runs inspect, diff or verify on each
 * model. */
CommandFunction rewrite_folder;
rewrite_status examine_folders(Job *job, CommandFunction *function);

/* Its lines of the help. */
void print_option(Buffer *out, const OptionUsage *option, Arena *arena);

/* For a command without checks. */
static inline rewrite_status status_of(bool ok)
{
    return ok ? REWRITE_OK : REWRITE_ERROR;
}
