/* Calls the loaded model as a generation loop does: it makes up the inputs that a scenario
 * describes, and feeds each state back. A model that does not generate gets one such call. */
#pragma once

#include "runtime/session.h"
#include "verify/scenarios.h"

/* The model that the runtime has loaded. */
typedef struct Callee {
    Runtime *runtime;
    const Graph *graph; /* for its inputs and outputs */
    const CallPlan *plan;
    const Map *overrides; /* Tensors for some inputs of every call, by name; or NULL */
    int seed;
    Error *err;
} Callee;

typedef struct Conversation {
    const Callee *callee;
    const Scenario *scenario;
    /* If set, the token ids, [batch][ids_per_row]. The caller may fill them in as it goes. */
    const int64_t *ids;
    int64_t ids_per_row;
    int64_t calls, past, new_tokens; /* as of the last call */
    Arena arena;
    Values inputs;
    Strings input_names, output_names; /* outputs that are no tensors of numbers are left out */
    Blob *in, *out;
} Conversation;

Conversation begin_conversation(const Callee *callee, const Scenario *scenario);
MUST_CHECK bool call_model(Conversation *conversation, int64_t new_tokens);
void end_conversation(Conversation *conversation);

/* Of the last call; NULL if there is no such output. */
const Blob *output_blob(const Conversation *conversation, const char *name);
/* The input that an output is fed back to, or NULL. */
const InputSpec *state_spec(const Conversation *conversation, const char *output_name);

bool is_real(const Conversation *conversation, int64_t row, int64_t slot);
/* How many real tokens a row has before a slot. */
int64_t tokens_before_slot(const Conversation *conversation, int64_t row, int64_t slot);

/* In [0, 1), and the same for the same arguments. */
double seeded(const char *name, int seed, int64_t index);
