/* What rounding costs a language model, in the field's own measures. The first model's logits wait
 * in a file until the second is loaded. */
#pragma once

#include "verify/conversation.h"
#include "verify/tokens.h"
#include "verify/verify.h"

typedef struct Scoring {
    const char *logits; /* the output's name */
    /* Each has at most as many tokens as the models take. All but its last token are fed. */
    Sequences windows;
    bool is_sampled;     /* the first model is to write the windows' tokens */
    bool goes_by_tokens; /* one to a call, in both models alike; otherwise a window is one call */
    bool takes_batches;  /* the first model has run one */
    int64_t vocabulary;
    int seed;
    Descriptor spool; /* NO_DESCRIPTOR if the text is only to be sampled */
} Scoring;

/* The output's name, or NULL. */
const char *find_logits(const Graph *graph, const CallPlan *plan);
MUST_CHECK bool cut_windows(Sequences tokens, const CallPlan *plan, Arena *arena,
                            Sequences *windows, Error *err);
bool must_go_by_tokens(Model *const models[SUBJECTS], const CallPlan *plan, const char *logits);

typedef struct Sampling {
    int windows, length, seed;
} Sampling;

/* For a model that generates, and has logits. */
Scoring plan_sampling(const Graph *graph, const CallPlan *plan, Sampling amount, Arena *arena);

/* `tokens` is empty if there is no file. Leaves `logits` NULL, and says why in the Quality, if the
 * models are no language models. */
MUST_CHECK bool plan_scoring(Model *const models[SUBJECTS], const CallPlan *plan, Sequences tokens,
                             Arena *arena, Scoring *scoring, Quality *quality, Error *err);

/* With the first model loaded, and then with the second. */
MUST_CHECK bool score_reference(const Callee *callee, Scoring *scoring);
MUST_CHECK bool score_candidate(const Callee *callee, Scoring *scoring, Quality *quality);
