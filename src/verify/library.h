/* Finds ONNX Runtime's shared library. */
#pragma once

#include "base/error.h"

/* A handle for dlsym(), to `path` if that is not NULL; else to the library on the system's search
 * path; else to the one in Python's onnxruntime package. */
void *open_ort_library(const char *path, Error *err);
