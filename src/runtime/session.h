/* ONNX Runtime, loaded when it is needed. */
#pragma once

#include "weights/tensor.h"

typedef struct Runtime Runtime;

/* A tensor that the runtime owns, in the host's memory. A zeroed one is empty. */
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
/* Whether the library was built with an execution provider, by its name in the capability table. */
bool runtime_has_provider(Runtime *runtime, const char *provider);
void runtime_close(Runtime *runtime);

typedef struct SessionSettings {
    const char *provider; /* NULL for the CPU's */
    bool optimizes;       /* with the runtime's graph optimizer on, as it is by default */
} SessionSettings;

typedef enum LoadOutcome {
    LOADED,
    NO_PROVIDER, /* it cannot start, as for want of a device */
    NO_KERNEL,   /* the model is valid, but has a node that the provider cannot run */
    NOT_LOADED,
} LoadOutcome;

/* A runtime has one model at a time. Fills `err` unless the model is loaded. */
LoadOutcome runtime_load(Runtime *runtime, const char *path, SessionSettings settings, Error *err);
void runtime_unload(Runtime *runtime);
MUST_CHECK bool runtime_run(Runtime *runtime, Strings input_names, const Blob *inputs,
                            Strings output_names, Blob *outputs, Error *err);

/* Allocates zeroed elements for the type, rank and dims that are set. */
MUST_CHECK bool blob_create(Runtime *runtime, Blob *blob, Error *err);
void blobs_free(Runtime *runtime, Blob *blobs, size_t count);

/* For number types only. */
double blob_get(const Blob *blob, int64_t index);
void blob_set(Blob *blob, int64_t index, double number);
/* Reads a range of a blob of floats. */
void blob_floats(const Blob *blob, int64_t first, int64_t count, float *out);
