/* Verification as a step of a job, for `rewrite verify` and for --verify. */
#pragma once

#include "job/job.h"
#include "report/run.h"

/* `run` is the rewrite that made the second model, or NULL. Passes the warnings on. */
MUST_CHECK bool verify_for_job(Job *job, const Subject subjects[2], const Run *run,
                               Verification *verification);
