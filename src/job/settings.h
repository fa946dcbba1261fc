/* From the options, and the files that they name, to what the passes are told. */
#pragma once

#include "engine/ledger.h"
#include "job/job.h"

/* Warns in the ledger of options that will have no effect. What *settings points to lives in the
 * ledger's arena, or as long as the options. */
MUST_CHECK bool make_settings(const Job *job, const Model *model, Target target, Ledger *ledger,
                              Settings *settings, Error *err);

Workers workers_for(const Options *options);
