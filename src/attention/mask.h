/* What an attention's masks let each token see, checked by running them on probes. Probes are
 * evidence, not proof: a mask that depends on anything they do not vary is refused. */
#pragma once

#include "attention/decoder.h"

/* Remembers verdicts, since layers mostly share their mask. */
typedef struct MaskChecker {
    const Decoder *decoder;
    Map verdicts;
    int64_t context; /* the longest that the model is meant for, or 0 */
} MaskChecker;

/* Whether an element of a mask leaves its score no weight. */
static inline bool term_hides(const MaskTerm *term, double element)
{
    return term->use == MASK_ADDS ? element * term->weight <= HIDDEN_SCORE
                                  : (element != 0) == (term->use == MASK_HIDES);
}

/* True if each real token sees exactly the real tokens up to itself, and no others; then *window
 * is how many of the latest it sees, or 0 for all. */
MUST_CHECK bool check_mask(MaskChecker *checker, const Attention *attention, int64_t heads,
                           int64_t *window, Error *why);

/* Whether, in a short prompt, no token sees a later one. Other biases may be there. */
bool hides_the_future(const Decoder *decoder, const Attention *attention, Arena *arena);
