/* Finds the shared libraries that verification needs. */
#pragma once

#include "base/error.h"

/* A handle for dlsym(), to `path` if that is not NULL; else to the library on the system's search
 * path; else to the one in Python's onnxruntime package. */
void *open_ort_library(const char *path, Error *err);

/* Likewise for our operators. The program's run path leads to the library that came with it. */
void *open_ops_library(const char *path, Error *err);
