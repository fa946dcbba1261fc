/* The custom operators as ONNX Runtime sees them. Each `void *` result is an OrtStatus: NULL for
 * success. `info` is an OrtKernelInfo, and `context` an OrtKernelContext. */
#pragma once

#include "abi/ort_api.h"
#include "abi/ort_custom_op.h"
#include "attention.h"
#include "cpu/instruction_sets.h"
#include "gather.h"

enum { MOST_INPUTS = 9, MAX_RANK = 64 };

typedef struct OpKernel OpKernel;

/* What an execution provider does with a checked call. */
typedef struct Provider {
    const char *name;
    /* `y` is the output's OrtValue, which tells on which device to allocate. */
    void *(*multiply)(const OpKernel *kernel, const Gemm *gemm, void *context, const void *y);
    void *(*gather)(const OpKernel *kernel, const Gather *gather, void *context);
    /* Sets *is_done if it has a kernel for the step. May be NULL. */
    void *(*attend)(const OpKernel *kernel, const AttentionStep *step, void *context,
                    bool *is_done);
} Provider;
extern const Provider ON_CPU, ON_CUDA;

/* In a Signature, the float type that an operator is registered for. */
#define OWN_TYPE DTYPE_COUNT

typedef struct Signature {
    const char *name;
    size_t input_count, output_count;
    Dtype input_types[MOST_INPUTS], output_type;
    unsigned optional_inputs, host_inputs; /* a bit for each */
    void *(*create)(OpKernel *kernel, const void *info);
    void *(*compute)(const OpKernel *kernel, void *context);
} Signature;
extern const Signature QUANTIZED_MATMUL, FUSED_QUANTIZED_MATMUL, ROUTER_MATMUL, QUANTIZED_GATHER,
    DECODE_ATTENTION;

/* One operator, for one execution provider and one float type. */
typedef struct Operator {
    CustomOp callbacks; /* comes first, so that a pointer to it is a pointer to the Operator */
    const Signature *signature;
    const Provider *provider;
    Dtype dtype;
} Operator;

static inline Dtype type_for(const Operator *op, Dtype in_signature)
{
    return in_signature == OWN_TYPE ? op->dtype : in_signature;
}

/* The state of one node in a session. Each call fills in the sizes and the pointers of a copy. */
struct OpKernel {
    Ort ort;
    const Operator *op;
    Gemm gemm;
    bool is_gain_constant, is_gate_constant;
    CpuKernels cpu_kernels;
    AttentionStep step;
    bool has_rope;
    void *stock_attention; /* an OrtOp, or NULL */
};

/* CreateKernelV2, KernelComputeV2 and KernelDestroy. */
void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result);
void *compute_kernel(void *self, void *context);
void destroy_kernel(void *self);

/* An INVALID_ARGUMENT status, whose message starts with the operator's name. */
void *error_status(const OpKernel *kernel, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Releases the status of a failure, for callers that give a message of their own. */
bool succeeds(const OpKernel *kernel, void *status);

/* Reads an integer attribute from 1 to LARGEST_SIZE. */
void *read_size(const OpKernel *kernel, const void *info, const char *name, int *size);
int64_t optional_int(const OpKernel *kernel, const void *info, const char *name, int64_t fallback);
float optional_float(const OpKernel *kernel, const void *info, const char *name, float fallback);

typedef struct Operand {
    void *value; /* the OrtValue, or NULL for an optional input that is left out */
    void *data;
    size_t rank;
    int64_t dims[MAX_RANK];
} Operand;

/* Fills all MOST_INPUTS. */
void *read_inputs(const OpKernel *kernel, const void *context, Operand *inputs);
/* Sets the value and the data of an operand that has its shape. */
void *make_output(const OpKernel *kernel, void *context, size_t index, Operand *output);
int64_t count_of(const Operand *operand);
bool has_shape(const Operand *operand, size_t rank, const int64_t *dims);

/* Returns the call's status if it failed. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        void *failure = (call);                                                                    \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)
