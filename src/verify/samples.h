/* What a model gives in a scenario, and how far two such recordings are apart. */
#pragma once

#include "verify/conversation.h"
#include "verify/verify.h"

enum { NO_ROW = -1 };

/* A vector that is compared as a whole: one token's logits, or an entire output. */
typedef struct Sample {
    const char *key; /* what it is of; the same in both models */
    const char *output;
    int64_t row; /* of a token; else NO_ROW */
    bool is_from_later_call, is_state;
    int64_t count;
    float *floats;  /* for floats of up to 32 bits */
    double *others; /* for f64 and integers */
    bool is_exact;  /* they are integers */
} Sample;
typedef VEC(Sample) Samples;

/* Padding is left out. `samples` holds what came before a call that fails. */
MUST_CHECK bool record_scenario(const Callee *callee, const Scenario *scenario, Arena *arena,
                                Samples *samples);

typedef struct Measure {
    double quantile; /* of each row's tokens, in the first call and in the later ones apart */
    bool takes_states;
    bool takes_nan_as_refusal; /* a sample that is all NaN is passed over */
} Measure;

/* Gives `error` and `worst`. Each actual sample needs an expected one, but not the reverse. One in
 * `preferred` comes before one in `expected`. */
Finding compare_samples(Samples expected, Samples preferred, Samples actual, Measure measure,
                        Arena *arena);

bool has_numbers(Samples samples);
