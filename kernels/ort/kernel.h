/* The custom operators as ONNX Runtime sees them. Each `void *` result is an OrtStatus: NULL for
 * success. `info` is an OrtKernelInfo, and `context` an OrtKernelContext. */
#pragma once

#include "abi/ort_api.h"
#include "abi/ort_custom_op.h"
#include "gather.h"
#include "gemm.h"

enum { INPUT_X, INPUT_WEIGHT, INPUT_BIAS, INPUT_COUNT };
enum { GATHER_WEIGHT, GATHER_INDICES, GATHER_INPUT_COUNT };

typedef struct OpKernel OpKernel;

/* Runs a checked GEMM on one execution provider. `y` is the output's OrtValue, which tells on which
 * device to allocate. */
typedef void *ComputeFunction(const OpKernel *kernel, const Gemm *gemm, void *context,
                              const void *y);
ComputeFunction compute_on_cpu, compute_on_cuda;

typedef void *GatherFunction(const OpKernel *kernel, const Gather *gather, void *context);
GatherFunction gather_on_cpu, gather_on_cuda;

/* One operator, for one execution provider and one type of X. */
typedef struct Operator {
    CustomOp callbacks; /* comes first, so that a pointer to it is a pointer to the Operator */
    const char *name, *provider;
    ComputeFunction *compute;
    GatherFunction *gather;
    Dtype input_types[INPUT_COUNT], output_type;
    bool is_router, is_gather;
} Operator;

/* The state of one node in a session. */
struct OpKernel {
    Ort ort;
    const Operator *op;
    Gemm gemm; /* without M and the pointers, which each call fills in */
};

/* CreateKernelV2 and KernelComputeV2. The kernel is released with free(). */
void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result);
void *compute_kernel(void *self, void *context);

/* An INVALID_ARGUMENT status, whose message starts with the operator's name. */
void *error_status(const OpKernel *kernel, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Returns the call's status if it failed. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        void *failure = (call);                                                                    \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)
