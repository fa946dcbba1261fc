/* The few functions of ONNX Runtime's C API that `verify` calls. The API is a table of function
 * pointers that only ever grows at its end, so their places in it are all that a build needs to
 * know. tests/unit/ort_api.c holds these against the official header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_LEVEL = 18 };

/* X(name, place, result, parameters...). A non-NULL `void *` result is a status with a message. */
/* clang-format off */
#define ORT_FUNCTIONS(X)                                                                           \
    X(GetErrorMessage, 2, const char *, const void *status)                                        \
    X(CreateEnv, 3, void *, int log_level, const char *name, void **env)                           \
    X(DisableTelemetryEvents, 6, void *, const void *env)                                          \
    X(CreateSession, 7, void *, const void *env, const char *path, const void *options,            \
      void **session)                                                                              \
    X(Run, 9, void *, void *session, const void *options, const char *const *input_names,          \
      const void *const *inputs, size_t input_count, const char *const *output_names,              \
      size_t output_count, void **outputs)                                                         \
    X(CreateSessionOptions, 10, void *, void **options)                                            \
    X(SetSessionLogSeverityLevel, 22, void *, void *options, int level)                            \
    X(SetSessionGraphOptimizationLevel, 23, void *, void *options, int level)                      \
    X(SetIntraOpNumThreads, 24, void *, void *options, int threads)                                \
    X(CreateTensorAsOrtValue, 48, void *, void *allocator, const int64_t *dims, size_t rank,       \
      int dtype, void **value)                                                                     \
    X(GetTensorMutableData, 51, void *, void *value, void **data)                                  \
    X(GetTensorElementType, 60, void *, const void *info, int *dtype)                              \
    X(GetDimensionsCount, 61, void *, const void *info, size_t *rank)                              \
    X(GetDimensions, 62, void *, const void *info, int64_t *dims, size_t rank)                     \
    X(GetTensorTypeAndShape, 65, void *, const void *value, void **info)                           \
    X(GetAllocatorWithDefaultOptions, 78, void *, void **allocator)                                \
    X(ReleaseEnv, 92, void, void *env)                                                             \
    X(ReleaseStatus, 93, void, void *status)                                                       \
    X(ReleaseSession, 95, void, void *session)                                                     \
    X(ReleaseValue, 96, void, void *value)                                                         \
    X(ReleaseTensorTypeAndShapeInfo, 99, void, void *info)                                         \
    X(ReleaseSessionOptions, 100, void, void *options)
/* clang-format on */

typedef void (*OrtSlot)(void);

/* What the library's OrtGetApiBase() points at. */
typedef struct OrtEntry {
    const OrtSlot *(*get_api)(uint32_t level);
    const char *(*get_version)(void);
} OrtEntry;
