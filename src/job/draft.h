/* One run of the pipeline, up to the layout of its files. Nothing is written. */
#pragma once

#include "job/job.h"
#include "report/run.h"

typedef struct Draft {
    Model *model;
    Ledger ledger;
    Run run;
} Draft;

/* Replaces what the draft held, and plans job->writer for it. `calibration` may be NULL. */
MUST_CHECK bool make_draft(Job *job, const struct Calibration *calibration, Draft *draft);
void draft_free(Draft *draft);
