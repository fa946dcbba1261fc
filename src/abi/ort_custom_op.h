/* OrtCustomOp as of ORT_API_LEVEL: how a library describes an operator to ONNX Runtime.
 * tests/unit/ort_api.c checks it against the official header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { REQUIRED_OPERAND = 0, OPTIONAL_INPUT = 1 }; /* OrtCustomOpInputOutputCharacteristic */
enum { PROVIDER_MEMORY = 0, HOST_MEMORY = -2 };    /* OrtMemType */
enum { INT_ATTRIBUTE = 1, FLOAT_ATTRIBUTE = 3 };   /* OrtOpAttrType */
enum { INVALID_ARGUMENT = 2 };                     /* OrtErrorCode */

typedef struct CustomOp CustomOp;

/* X(name, result, parameters...). We leave those that are `void, void` NULL, so their
 * real types do not matter. */
/* clang-format off */
#define CUSTOM_OP_MEMBERS(X)                                                                       \
    X(CreateKernel, void, void)                                                                    \
    X(GetName, const char *, const CustomOp *op)                                                   \
    X(GetExecutionProviderType, const char *, const CustomOp *op)                                  \
    X(GetInputType, int, const CustomOp *op, size_t index)                                         \
    X(GetInputTypeCount, size_t, const CustomOp *op)                                               \
    X(GetOutputType, int, const CustomOp *op, size_t index)                                        \
    X(GetOutputTypeCount, size_t, const CustomOp *op)                                              \
    X(KernelCompute, void, void)                                                                   \
    X(KernelDestroy, void, void *kernel)                                                           \
    X(GetInputCharacteristic, int, const CustomOp *op, size_t index)                               \
    X(GetOutputCharacteristic, int, const CustomOp *op, size_t index)                              \
    X(GetInputMemoryType, int, const CustomOp *op, size_t index)                                   \
    X(GetVariadicInputMinArity, void, void)                                                        \
    X(GetVariadicInputHomogeneity, void, void)                                                     \
    X(GetVariadicOutputMinArity, void, void)                                                       \
    X(GetVariadicOutputHomogeneity, void, void)                                                    \
    X(CreateKernelV2, void *, const CustomOp *op, const void *api, const void *info, void **kernel)\
    X(KernelComputeV2, void *, void *kernel, void *context)                                        \
    X(InferOutputShapeFn, void, void)                                                              \
    X(GetStartVersion, void, void)                                                                 \
    X(GetEndVersion, void, void)                                                                   \
    X(GetMayInplace, void, void)                                                                   \
    X(ReleaseMayInplace, void, void)                                                               \
    X(GetAliasMap, void, void)                                                                     \
    X(ReleaseAliasMap, void, void)
/* clang-format on */

#define CUSTOM_OP_MEMBER(name, Result, ...) Result (*name)(__VA_ARGS__);
struct CustomOp {
    uint32_t version;
    CUSTOM_OP_MEMBERS(CUSTOM_OP_MEMBER)
};
