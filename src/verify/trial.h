/* Runs one model through one scenario, and keeps what came out. */
#pragma once

#include "runtime/session.h"
#include "survey/outline.h"

/* A vector that is compared as a whole: one token's logits, or an entire output. */
typedef struct Reading {
    const char *key; /* what it is of; the same in both models */
    int64_t count;
    bool is_exact; /* integers */
    const double *numbers;
} Reading;
typedef VEC(Reading) Readings;

/* What the two models have in common, so that both get the same inputs. */
typedef struct Calling {
    Map roles;       /* by input name: a Purpose */
    int64_t batch;   /* if either model fixes it, else 0 */
    int64_t context; /* or UNKNOWN_SIZE */
} Calling;

typedef enum PurposeKind { FOR_OTHER, FOR_TOKENS, FOR_MASK, FOR_POSITIONS } PurposeKind;

typedef struct Purpose {
    PurposeKind kind;
    int64_t limit; /* of an index; or UNKNOWN_SIZE */
} Purpose;

typedef struct Trial {
    Runtime *runtime;
    const Model *model;
    const Outline *outline;
    const Calling *calling;
    Arena *arena;
    Readings readings;
    Error *err;
} Trial;

/* A prompt, then further calls with the cache fed back. */
typedef struct Conversation {
    const char *rows[2]; /* '1' for a token, '0' for padding; NULL for no second row */
    int64_t steps[4];    /* the tokens in each later call; then 0 */
    int64_t filler;      /* tokens whose results are not kept, fed after the prompt */
} Conversation;

MUST_CHECK bool converse(Trial *trial, const Conversation *conversation);

/* One call with seeded inputs. Dynamic axes get `batch` if they come first, else `length`. */
MUST_CHECK bool call_once(Trial *trial, int64_t batch, int64_t length);

/* For both of the above. */
Strings required_inputs(const Trial *trial, Values *values);
Strings output_names(const Trial *trial);
const Purpose *purpose_of(const Trial *trial, const Value *input);
/* In [0, 1), and the same for the same name and index. */
double seeded(const char *name, int64_t index);
/* Creates the blob of an input that has no special purpose. */
MUST_CHECK bool seed_input(Trial *trial, const Value *input, int64_t batch, int64_t length,
                           Blob *blob);
MUST_CHECK bool add_reading(Trial *trial, const char *key, const Blob *blob, int64_t first,
                            int64_t count);
