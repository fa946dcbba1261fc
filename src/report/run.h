/* Everything there is to say about one rewrite. */
#pragma once

#include "diff/diff.h"
#include "engine/ledger.h"
#include "target/table.h"
#include "verify/verify.h"

typedef struct FileSize {
    const char *path;
    uint64_t size;
} FileSize;

/* A check that the user asked for. */
typedef struct Gate {
    const char *option;  /* "--require gqa" */
    const char *failure; /* why it says no, or NULL */
} Gate;

/* How far the result is from the input, with and without --calibrate. */
typedef struct CalibrationOutcome {
    int64_t tokens; /* that the statistics are of */
    double plain, calibrated;
    bool is_kl; /* those are KL divergences, and not squared relative errors */
    bool is_used;
} CalibrationOutcome;

typedef struct Run {
    const Ledger *ledger;
    const char *input;
    VEC(FileSize) outputs;
    Strings linked; /* the input's data files that the result depends on */
    bool is_dry;
    bool is_in_folder; /* whose summary names the files */
    Dtype dtype;       /* of --dtype, or NO_DTYPE */
    Target target;
    const char *target_reason;
    Version minimum_version;
    const char *obstacle; /* why the target runs neither the input nor the result, or NULL */
    bool needs_ops_library;
    size_t nodes_before, nodes_after;
    uint64_t bytes_before, bytes_after;
    const CalibrationOutcome *calibration; /* or NULL */
    const Diff *diff;                      /* or NULL */
    const Verification *verification;      /* or NULL */
    VEC(Gate) gates;
    Strings failures; /* a sentence for each gate that said no */
} Run;
