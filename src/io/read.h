/* Reading a model. Weights stay on disk, and the files stay open until model_free(). */
#pragma once

#include "ir/ir.h"

/* NULL unless the file is a consistent model whose external data is all there. */
Model *read_model(const char *path, Error *err);
