/* The models in a folder, and the data files that they need. */
#pragma once

#include "ir/ir.h"

bool has_model_name(const char *path);

/* The paths of the folder's .onnx files, sorted. */
Strings models_in(Arena *arena, const char *folder);

/* Whether replacing `path` would change the model's weights. */
bool holds_weights_of(Arena *arena, const char *path, const Model *model);

/* A model beside `data_path` that has weights in it, or NULL. The one at `except` is left out. */
const char *find_owner(Arena *arena, const char *data_path, const char *except);
