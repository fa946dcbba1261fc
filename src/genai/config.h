/* genai_config.json: made from a graph and its Hugging Face configuration, or brought up to date.
 */
#pragma once

#include "files/export.h"
#include "genai/driving.h"
#include "target/table.h"
#include "text/json.h"

/* A rewritten model. */
typedef struct GenaiModel {
    const char *file; /* relative to the folder */
    Driving driving;
    Target target;
    bool can_be_captured;    /* as a CUDA graph */
    int64_t context;         /* that the user or the configuration gives; or UNKNOWN_SIZE */
    bool is_context_given;   /* by the user */
    const char *ops_library; /* its name in the folder, if the model needs it; else NULL */
} GenaiModel;
typedef VEC(GenaiModel) GenaiModels;

typedef struct GenaiConfig {
    Buffer text;          /* empty if there is an obstacle */
    const char *obstacle; /* or NULL */
    Strings features;     /* what it turns on */
} GenaiConfig;

/* Fails only for a file of the export that cannot be read. The caller frees the text. */
MUST_CHECK bool make_genai_config(GenaiModels models, Companions companions, Arena *arena,
                                  GenaiConfig *config, Error *err);
