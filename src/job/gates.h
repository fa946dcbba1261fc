/* The checks that keep a result from being written: --strict, --require and --verify. Each that
 * says no is told to the job's listener, and added to the run's failures. */
#pragma once

#include "job/job.h"
#include "report/run.h"

/* Also passes on the ledger's warnings. */
void check_ledger(Job *job, Run *run);
void check_verification(Job *job, Run *run);
