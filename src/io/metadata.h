/* A model's metadata_props. */
#pragma once

#include "ir/ir.h"

/* NULL if the key is not there. */
const char *model_metadata(const Model *model, const char *key);
/* Both strings must live as long as the model. */
void set_model_metadata(Model *model, const char *key, const char *value);
