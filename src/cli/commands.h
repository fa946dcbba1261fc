/* The commands. Each returns the exit status, and fills `err` only for TROUBLE. */
#pragma once

#include "cli/options.h"
#include "verify/verify.h"

typedef enum Status { DONE, CHECK_FAILED, TROUBLE } Status;

Status run_command(int argc, char **argv, Error *err);

typedef Status CommandFunction(const Options *options, const Table *table, Error *err);
CommandFunction run_rewrite, run_list, run_inspect, run_diff, run_verify;

/* Reads a model while no other run is replacing it, and types it. */
Model *open_model(const char *path, Error *err);
/* Runs clean-up in memory. The analyses see more of a graph without no-ops and repeats. */
MUST_CHECK bool tidy_model(Model *model, Error *err);
Workers workers_for(const Options *options);
VerifyOptions verify_options(const Options *options);
