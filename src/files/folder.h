/* The models in a folder, and the data files that they need. */
#pragma once

#include "ir/ir.h"

#define MODEL_EXTENSION ".onnx"

bool has_model_name(const char *path);

/* The paths of the folder's .onnx files, sorted. */
Strings models_in(Arena *arena, const char *folder);

/* Whether replacing `path` would change the model's weights. */
bool holds_weights_of(Arena *arena, const char *path, const Model *model);

typedef struct Claim {
    const char *graph, *data_file; /* both NULL if there is no claim */
} Claim;

/* A graph of any name that has weights in one of `files`, and lies in `folder` or a folder above
 * it, as runtimes require. The graph at `except`, if that is not NULL, is left out. */
Claim find_claim(Arena *arena, const char *folder, Strings files, const char *except);
/* The graph of find_claim(), for one file. */
const char *find_owner(Arena *arena, const char *data_path, const char *except);
