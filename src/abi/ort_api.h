/* The few functions of ONNX Runtime's C API that `verify` and the operator library call. The API is
 * a table of function pointers that only ever grows at its end, so their indices in it are all that
 * a build needs to know. tests/unit/ort_api.c checks these against the official header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { ORT_API_LEVEL = 18 };

/* X(name, index in OrtApi, result, parameters...). The API's opaque types are all `void *`. A
 * result of that type is an OrtStatus, which is NULL for success. */
/* clang-format off */
#define ORT_FUNCTIONS(X)                                                                           \
    X(CreateStatus, 0, void *, int code, const char *message)                                      \
    X(GetErrorCode, 1, int, const void *status)                                                    \
    X(GetErrorMessage, 2, const char *, const void *status)                                        \
    X(CreateEnv, 3, void *, int log_level, const char *name, void **env)                           \
    X(DisableTelemetryEvents, 6, void *, const void *env)                                          \
    X(CreateSession, 7, void *, const void *env, const char *path, const void *options,            \
      void **session)                                                                              \
    X(Run, 9, void *, void *session, const void *options, const char *const *input_names,          \
      const void *const *inputs, size_t input_count, const char *const *output_names,              \
      size_t output_count, void **outputs)                                                         \
    X(CreateSessionOptions, 10, void *, void **options)                                            \
    X(DisableMemPattern, 17, void *, void *options) \
    X(DisableCpuMemArena, 19, void *, void *options) \
    X(SetSessionLogSeverityLevel, 22, void *, void *options, int level)                            \
    X(SetSessionGraphOptimizationLevel, 23, void *, void *options, int level)                      \
    X(SetIntraOpNumThreads, 24, void *, void *options, int threads)                                \
    X(CreateCustomOpDomain, 26, void *, const char *name, void **domain)                           \
    X(CustomOpDomain_Add, 27, void *, void *domain, const void *op)                                \
    X(AddCustomOpDomain, 28, void *, void *options, void *domain)                                  \
    X(CreateTensorAsOrtValue, 48, void *, void *allocator, const int64_t *dims, size_t rank,       \
      int dtype, void **value)                                                                     \
    X(GetTensorMutableData, 51, void *, void *value, void **data)                                  \
    X(GetTensorElementType, 60, void *, const void *info, int *dtype)                              \
    X(GetDimensionsCount, 61, void *, const void *info, size_t *rank)                              \
    X(GetDimensions, 62, void *, const void *info, int64_t *dims, size_t rank)                     \
    X(GetTensorTypeAndShape, 65, void *, const void *value, void **info)                           \
    X(AllocatorFree, 76, void *, void *allocator, void *block)                                     \
    X(GetAllocatorWithDefaultOptions, 78, void *, void **allocator)                                \
    X(KernelInfoGetAttribute_float, 85, void *, const void *info, const char *name, float *value)  \
    X(KernelInfoGetAttribute_int64, 86, void *, const void *info, const char *name,                \
      int64_t *value)                                                                              \
    X(KernelInfoGetAttribute_string, 87, void *, const void *info, const char *name, char *value,  \
      size_t *size)                                                                                \
    X(KernelContext_GetInputCount, 88, void *, const void *context, size_t *count)                 \
    X(KernelContext_GetInput, 90, void *, const void *context, size_t index, void **value)         \
    X(KernelContext_GetOutput, 91, void *, void *context, size_t index, const int64_t *dims,       \
      size_t rank, void **value)                                                                   \
    X(ReleaseEnv, 92, void, void *env)                                                             \
    X(ReleaseStatus, 93, void, void *status)                                                       \
    X(ReleaseSession, 95, void, void *session)                                                     \
    X(ReleaseValue, 96, void, void *value)                                                         \
    X(ReleaseTensorTypeAndShapeInfo, 99, void, void *info)                                         \
    X(ReleaseSessionOptions, 100, void, void *options)                                             \
    X(GetAvailableProviders, 125, void *, char ***names, int *count)                               \
    X(ReleaseAvailableProviders, 126, void *, char **names, int count)                             \
    X(ReleaseAllocator, 132, void, void *allocator)                                                \
    X(KernelContext_GetGPUComputeStream, 193, void *, const void *context, void **stream)          \
    X(GetTensorMemoryInfo, 194, void *, const void *value, const void **memory)                    \
    X(SessionOptionsAppendExecutionProvider_CUDA_V2, 204, void *, void *options, const void *cuda) \
    X(CreateCUDAProviderOptions, 205, void *, void **cuda)                                         \
    X(ReleaseCUDAProviderOptions, 208, void, void *cuda)                                           \
    X(CreateOpAttr, 211, void *, const char *name, const void *value, int count, int kind,         \
      void **attribute)                                                                            \
    X(ReleaseOpAttr, 212, void, void *attribute)                                                   \
    X(CreateOp, 213, void *, const void *info, const char *name, const char *domain, int version,  \
      const char **constraints, const int *types, int type_count, void *const *attributes,         \
      int attribute_count, int input_count, int output_count, void **op)                           \
    X(InvokeOp, 214, void *, const void *context, const void *op, void *const *inputs,             \
      int input_count, void *const *outputs, int output_count)                                     \
    X(ReleaseOp, 215, void, void *op)                                                              \
    X(SessionOptionsAppendExecutionProvider, 216, void *, void *options, const char *name,         \
      const char *const *keys, const char *const *values, size_t count)                            \
    X(KernelInfoGetConstantInput_tensor, 249, void *, const void *info, size_t index,              \
      int *is_constant, const void **value)                                                        \
    X(KernelContext_GetAllocator, 253, void *, const void *context, const void *memory,            \
      void **allocator)                                                                            \
    X(KernelContext_ParallelFor, 274, void *, const void *context, void (*task)(void *, size_t),   \
      size_t count, size_t batches, void *data)                                                    \
    X(KernelContext_GetScratchBuffer, 277, void *, const void *context, const void *memory,        \
      size_t size, void **block)
/* clang-format on */

/* One entry of the OrtApi table. */
typedef void (*OrtSlot)(void);

/* OrtApiBase, which the library's OrtGetApiBase() returns. `get_api` gives NULL if the library is
 * older than `level`. */
typedef struct OrtEntry {
    const OrtSlot *(*get_api)(uint32_t level);
    const char *(*get_version)(void);
} OrtEntry;

#define ORT_MEMBER(name, slot, Result, ...) Result (*name)(__VA_ARGS__);
#define ORT_BIND(name, slot, Result, ...) .name = (Result(*)(__VA_ARGS__))slots[slot],

/* The functions above, with their types. */
typedef struct Ort {
    ORT_FUNCTIONS(ORT_MEMBER)
} Ort;

/* `slots` is what get_api(ORT_API_LEVEL) returned. */
static inline Ort ort_bind(const OrtSlot *slots)
{
    return (Ort){ORT_FUNCTIONS(ORT_BIND)};
}
