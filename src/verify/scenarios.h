/* What two models are compared on. */
#pragma once

#include "verify/given.h"
#include "verify/tokens.h"

/* The long prompt is just past 64, which is a tile of many kernels. */
enum { LONG_PROMPT = 66, MOST_STEPS = 4 };

/* A first call, and for a decoder further ones with every state fed back. */
typedef struct Scenario {
    const char *name;
    const char *skipped; /* why no model could run it, or NULL */
    int64_t batch;
    int64_t past;   /* tokens that the KV cache starts with; it holds zeros unless it is given */
    int64_t prompt; /* tokens in the first call, padding included */
    int64_t left_padding, right_padding; /* among them, in rows 0, 2 and so on */
    int64_t filler;                      /* tokens whose results are not kept, after the prompt */
    int64_t steps[MOST_STEPS];           /* the tokens in each later call; then 0 */
    int64_t free_length;                 /* of dynamic axes that nothing else decides */
    bool is_essential;                   /* the first model must run it; otherwise it may refuse */
    bool pads_source;                    /* an encoder's sequence, in those same rows */
    bool takes_else_branch;              /* of an If, in a model that does not generate */
    bool compares_states;
    Strings breaks;         /* the ids of the assumptions that it lies outside of */
    const GivenCall *given; /* or NULL */
    const int64_t *ids;     /* of the prompt, for every row; or NULL for made-up ones */
} Scenario;
typedef VEC(Scenario) Scenarios;

static inline bool is_padded(const Scenario *scenario)
{
    return scenario->left_padding || scenario->right_padding;
}

enum { USUAL_FREE_LENGTH = 32, BATCH_FREE_LENGTH = 64 };

/* The first is never padded, and has the tokens that row 0 has in every other. `text` may be empty.
 */
Scenarios choose_scenarios(const CallPlan *plan, GivenCalls given, Ids text, Arena *arena);
Scenario scenario_for_call(const CallPlan *plan, const GivenCall *call, int64_t usual_prompt,
                           Arena *arena);
