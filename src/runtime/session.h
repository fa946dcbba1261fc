/* ONNX Runtime's CPU provider, loaded when it is needed. Its graph optimizer is off, so that models
 * are judged as they are written. */
#pragma once

#include "weights/tensor.h"

typedef struct Runtime Runtime;

/* A tensor that the runtime owns. A zeroed one is empty. */
typedef struct Blob {
    void *handle;
    Dtype dtype;
    int rank;
    int64_t dims[MAX_RANK], count;
    void *data;
} Blob;

/* See open_ort_library() for `path`. */
Runtime *runtime_open(const char *path, int threads, Error *err);
/* For the models that are loaded afterwards. See open_ops_library() for `path`. */
MUST_CHECK bool runtime_add_operators(Runtime *runtime, const char *path, Error *err);
const char *runtime_version(const Runtime *runtime);
void runtime_close(Runtime *runtime);

/* A runtime has one model at a time. */
MUST_CHECK bool runtime_load(Runtime *runtime, const char *path, Error *err);
MUST_CHECK bool runtime_run(Runtime *runtime, Strings input_names, const Blob *inputs,
                            Strings output_names, Blob *outputs, Error *err);

/* Allocates zeroed elements for the type, rank and dims that are set. */
MUST_CHECK bool blob_create(Runtime *runtime, Blob *blob, Error *err);
void blobs_free(Runtime *runtime, Blob *blobs, size_t count);

/* For number types only. */
double blob_get(const Blob *blob, int64_t index);
void blob_set(Blob *blob, int64_t index, double number);
