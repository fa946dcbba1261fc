/* Whether an attention's masks amount to causal attention that hides padding, with or without a
 * sliding window. They are run on probes, and probes are evidence, not proof: so a mask that
 * depends on anything that the probes do not vary is refused. */
#pragma once

#include "attention/layer.h"

/* Remembers verdicts, since layers mostly share their mask. */
typedef struct MaskChecker {
    const Decoder *decoder;
    Map verdicts;
    int64_t context; /* the longest sequence that the model is meant for, or 0 */
} MaskChecker;

/* True if each real token sees exactly the real tokens up to itself, and no others; then *window
 * is how many of the latest it sees, or 0 for all. */
MUST_CHECK bool check_mask(MaskChecker *checker, const Layer *layer, int64_t *window, Error *why);

/* A weaker test: whether the first token of a short prompt sees itself and no later token. Biases
 * may be there. */
bool is_causal_in_prompt(const Decoder *decoder, const Attention *attention, Arena *arena);
