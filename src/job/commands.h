/* The commands. Each finds its options and the table of providers in the job, and fills job->err
 * only for REWRITE_ERROR. */
#pragma once

#include "job/job.h"

typedef rewrite_status CommandFunction(Job *job);
CommandFunction run_rewrite, run_inspect, run_diff, run_verify, run_list, run_help, run_version;

/* For a command without checks. */
static inline rewrite_status status_of(bool ok)
{
    return ok ? REWRITE_OK : REWRITE_ERROR;
}
