/* Whether onnxruntime-genai can drive a model, and what it must be told of the graph. */
#pragma once

#include "ir/ir.h"

/* genai knows these states, each under one name with %d for the layer. */
typedef enum GenaiState {
    GENAI_KEY,
    GENAI_VALUE,
    GENAI_CONV,
    GENAI_RECURRENT,
    GENAI_STATES
} GenaiState;

/* It owns its strings, and so outlasts the model. */
typedef struct Driving {
    const char *obstacle; /* why it cannot, or NULL */
    const char *tokens, *mask, *positions, *logits;
    const char *past[GENAI_STATES], *present[GENAI_STATES]; /* NULL where no layer has one */
    VEC(unsigned) layers;                                   /* a bit for each of its states */
    int64_t vocabulary, heads, kv_heads, head_size, convolution_state;
    /* These hold whatever the obstacle. */
    int64_t context; /* or UNKNOWN_SIZE */
    bool has_static_cache, ignores_positions;
    bool can_share_cache; /* between past and present, at its full length */
    bool gains_from_fpa_intb, is_spoilt_by_fpa_intb;
} Driving;

/* The model must have its Interface, and none of our fused operators. */
Driving describe_driving(Model *model, Arena *arena);
