/* Runs two models on ONNX Runtime, and compares what comes out. */
#pragma once

#include "ir/ir.h"

typedef struct Finding {
    const char *scenario;
    const char *skipped; /* why, or NULL */
    double error;        /* the worst relative L2 error; infinite if nothing can be compared */
    const char *worst;   /* where that is */
    bool agrees;
} Finding;

typedef struct Verification {
    const char *runtime_version;
    double tolerance;
    const char *tolerance_reason;
    bool takes_median; /* errors are the median token's, not the worst's */
    VEC(Finding) findings;
    bool agrees;
} Verification;

typedef struct VerifyOptions {
    const char *library, *ops_library; /* or NULL */
    double tolerance;                  /* negative to derive it from the models */
    int threads;
} VerifyOptions;

typedef struct Subject {
    Model *model;     /* typed; messages use its path */
    const char *file; /* to load */
} Subject;

/* Fails if either model cannot be run. */
MUST_CHECK bool verify_models(const Subject subjects[2], const VerifyOptions *options, Arena *arena,
                              Verification *verification, Error *err);
