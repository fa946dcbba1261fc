/* Finds the shared libraries that verification needs. */
#pragma once

#include "os/shared_library.h"

#define OPS_LIBRARY "librewrite_ops" LIBRARY_SUFFIX

/* The library at `path` if that is not NULL; else the one on the system's search path; else the one
 * in Python's onnxruntime package. */
SharedLibrary *open_ort_library(const char *path, Error *err);

/* The library at `path`, or else the one that our run path leads to, which came with us. */
SharedLibrary *open_ops_library(const char *path, Error *err);
