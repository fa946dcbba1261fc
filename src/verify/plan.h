/* How both models are called: what each input is for, by its name, so that both get the same. */
#pragma once

#include "survey/outline.h"

enum { REFERENCE, CANDIDATE, SUBJECTS }; /* the first model and the second */

typedef enum InputRole {
    OTHER_INPUT,
    TOKENS_INPUT,
    MASK_INPUT,
    POSITIONS_INPUT,
    STATE_INPUT,
    BRANCH_INPUT,      /* the flag of a merged decoder, or of any other If */
    SOURCE_MASK_INPUT, /* of another sequence than the tokens, such as an encoder's */
} InputRole;

/* What the size of a dynamic axis follows. */
typedef enum AxisKind { FREE_AXIS, BATCH_AXIS, NEW_AXIS, PAST_AXIS, TOTAL_AXIS } AxisKind;

typedef struct InputSpec {
    InputRole role;
    int64_t limit;       /* of an index; or UNKNOWN_SIZE */
    const char *present; /* the output that a state comes back as, or NULL */
    bool is_kv_cache;
    int64_t head_size; /* of that, in the first model; or 0. A static cache may pad it. */
    AxisKind axes[MAX_RANK];
    int64_t sizes[MAX_RANK]; /* of a state's axes, where a graph leaves no choice; else 0 */
} InputSpec;

typedef struct CallPlan {
    Map specs; /* InputSpecs by name */
    Map sizes; /* int64_t by axis_key(): those that the user gave, or that were worked out */
    const char *tokens; /* the input's name, or NULL */
    bool has_mask, has_source_mask;
    bool generates;        /* states come back, so that one call can continue another */
    int64_t batch;         /* if a model or the user fixes it, else 0 */
    int64_t length;        /* likewise the number of new tokens in a call */
    int64_t prompt;        /* the length that the user asks for, or 0 */
    int64_t context;       /* or UNKNOWN_SIZE */
    int64_t first_context; /* the same of the first model alone */
    int64_t window;        /* the longest sliding window, or 0 */
    bool first_has_gqa;
    bool has_only_kv_caches; /* among its states */
} CallPlan;

/* The models must have their Interfaces. */
CallPlan plan_calls(Model *const models[SUBJECTS], Arena *arena);

static inline const InputSpec *spec_of(const CallPlan *plan, const char *input_name)
{
    return map_get_name(&plan->specs, input_name);
}

/* The name of a dynamic axis; or if it has none, one that is made from the input's. */
const char *axis_key(const Value *input, int axis, Arena *arena);
/* 0 if the map has none. */
int64_t size_in(const Map *sizes, const char *key);
void set_size(Map *sizes, const char *key, int64_t size);

/* NULL if the graph has none of that name. */
Value *input_named(const Graph *graph, const char *name);
const Output *output_named(const Graph *graph, const char *name);
