/* Finds the model that was meant, when a folder or a data file was named in its place. */
#pragma once

#include "base/error.h"

/* For a `path` that could not be read as a model. Leaves `err` alone if it has nothing better. */
void hint_at_model(const char *path, Error *err);
