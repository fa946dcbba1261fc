/* Runs a command on one model of a folder after another, and gathers what it has to say. */
#pragma once

#include "job/commands.h"

typedef struct Batch {
    Job *job;
    Part part;
    cJSON *document; /* its list "models" has each model's own */
    bool has_failed_check;
} Batch;

/* Fails for an option that cannot serve `count` models. Call batch_free() whatever the outcome. */
MUST_CHECK bool batch_begin(Batch *batch, Job *job, size_t count);
/* False only for an error. `output` may be NULL. */
MUST_CHECK bool batch_run(Batch *batch, CommandFunction *function, const char *name,
                          Strings operands, const char *output);
/* Prints and writes all that is asked for. */
MUST_CHECK bool batch_report(Batch *batch);
void batch_free(Batch *batch);

static inline rewrite_status batch_status(const Batch *batch, bool ok)
{
    return ok && batch->has_failed_check ? REWRITE_CHECK_FAILED : status_of(ok);
}
