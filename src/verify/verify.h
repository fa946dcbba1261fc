/* Whether a second model computes what a first one does, but for rounding; and what that rounding
 * costs. Both are read from their files, so nothing that a pass believes of them counts.
 *
 *   1. Each weight of the second is checked against its source (rounding/match.h).
 *   2. The two run in f32 on the same rounded weights, and must agree closely (twin.h).
 *   3. The second runs as it is written, in each way that users will run it.
 *   4. Their predictions are compared on text (quality.h). */
#pragma once

#include "files/scratch.h"
#include "target/table.h"

typedef enum Status { SAME, DIFFERS, SKIPPED } Status;

/* Of one scenario in one trial. */
typedef struct Finding {
    Status status;
    double error;       /* relative, in L2; infinite if nothing can be compared */
    const char *worst;  /* where it is largest, or NULL */
    const char *reason; /* why it is skipped */
} Finding;

/* One way of running the second model through all scenarios. */
typedef struct Trial {
    const char *name, *description;
    const char *provider;
    const char *skipped; /* why it did not run, or NULL */
    double tolerance;
    const char *tolerance_reason;
    double quantile;   /* of the tokens' errors that counts: 1 is the worst, and 0.5 the median */
    Finding *findings; /* by scenario */
} Trial;

/* A weight or an output, and what there is to say of it. */
typedef struct Remark {
    const char *subject, *text;
} Remark;
typedef VEC(Remark) Remarks;

typedef struct WeightCheck {
    size_t matrices, found; /* of the first model, and of those how many the second has */
    double worst_error;
    const char *worst; /* or NULL if none differs */
    Remarks faults;
    bool passes;
} WeightCheck;

typedef struct Quality {
    const char *unmeasured; /* why there are no figures, or NULL */
    const char *text;       /* the file of tokens; NULL if the first model sampled them */
    const char *trial;      /* in which the second model ran */
    int64_t tokens;
    double kl, worst_kl; /* in nats: the mean over tokens, and the largest */
    double top1;         /* the share of tokens at which both predict the same */
    double perplexity[2];
    double max_kl; /* negative if there is no gate */
    bool passes;
    const char *fault; /* what rounding does not explain, or NULL */
} Quality;

typedef struct Verification {
    const char *runtime_version;
    Strings scenarios;
    VEC(Trial) trials; /* the strictest first */
    WeightCheck weights;
    Quality quality;
    Remarks uncompared; /* outputs */
    Strings warnings;
    bool computes_alike; /* the trials and the weights pass */
    bool agrees;         /* and so does the quality */
} Verification;

/* A scenario's worst finding in any trial. */
Finding overall_finding(const Verification *verification, size_t scenario);

typedef struct VerifyOptions {
    const char *library, *ops_library; /* or NULL */
    const Table *table;
    const char *provider; /* the target's, or NULL if there is no target */
    Version version;      /* the target's, or 0 */
    double tolerance;     /* negative to derive it from the models */
    double weight_slack;  /* multiplies the bounds on rounding; infinite to fail no weight */
    double max_kl;        /* negative for no gate */
    const char *tokens;   /* a file, or NULL */
    Strings input_shapes, inputs;
    /* The ids of assumptions. Outside one in `assumed`, the second model may give anything. It may
     * refuse a call outside one in `announced`, or outside any if that is NULL. */
    Strings assumed;
    const Strings *announced;
    Workers workers;
    bool shares_tokens; /* with calibration, so it is no mistake if they serve nothing here */
} VerifyOptions;

typedef struct Subject {
    const char *name; /* for messages */
    const char *file;
} Subject;

/* Fails if a model cannot be read or run. The caller frees `scratch` whatever the outcome. */
MUST_CHECK bool verify_models(const Subject subjects[2], const VerifyOptions *options,
                              Scratch *scratch, Arena *arena, Verification *verification,
                              Error *err);
