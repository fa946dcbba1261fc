/* Runs one model through one scenario, and keeps what came out. */
#pragma once

#include "runtime/session.h"
#include "survey/outline.h"

/* A vector that is compared as a whole: one token's logits, or an entire output. */
typedef struct Sample {
    const char *key; /* what it is of; the same in both models */
    int64_t count;
    bool is_exact; /* integers */
    const double *numbers;
} Sample;
typedef VEC(Sample) Samples;

/* What the two models have in common, so that both get the same inputs. */
typedef struct InputPlan {
    Map specs;       /* by input name: an InputSpec */
    int64_t batch;   /* if either model fixes it, else 0 */
    int64_t context; /* or UNKNOWN_SIZE */
} InputPlan;

typedef enum InputRole { OTHER_INPUT, TOKENS_INPUT, MASK_INPUT, POSITIONS_INPUT } InputRole;

typedef struct InputSpec {
    InputRole role;
    int64_t limit; /* of an index; or UNKNOWN_SIZE */
} InputSpec;

typedef struct ModelRun {
    Runtime *runtime;
    const Model *model;
    const Outline *outline;
    const InputPlan *input_plan;
    Arena *arena;
    Samples samples;
    Error *err;
} ModelRun;

/* A prefill, then further calls with every state fed back. */
typedef struct Generation {
    const char *prompt_masks[2]; /* '1' for a token, '0' for padding; NULL for no second row */
    int64_t steps[4];            /* the tokens in each later call; then 0 */
    int64_t filler;              /* tokens whose results are not kept, fed after the prompt */
} Generation;

MUST_CHECK bool run_generation(ModelRun *run, const Generation *generation);

/* One call with seeded inputs. Dynamic axes get `batch` if they come first, else `length`. */
MUST_CHECK bool call_once(ModelRun *run, int64_t batch, int64_t length);

/* For both of the above. */
Strings required_inputs(const ModelRun *run, Values *values);
Strings output_names(const ModelRun *run);
const InputSpec *spec_of(const ModelRun *run, const Value *input);
/* In [0, 1), and the same for the same name and index. */
double seeded(const char *name, int64_t index);
/* Creates the blob of an input that has no role. */
MUST_CHECK bool seed_input(ModelRun *run, const Value *input, int64_t batch, int64_t length,
                           Blob *blob);
MUST_CHECK bool add_sample(ModelRun *run, const char *key, const Blob *blob, int64_t first,
                           int64_t count);
