/* A node of one of our operators in a session. A result is NULL or the runtime's status. */
#pragma once

#include "abi/ort_api.h"
#include "abi/ort_custom_op.h"
#include "product.h"

enum { INPUT_X, INPUT_WEIGHT, INPUT_BIAS, INPUTS };

typedef struct Kernel Kernel;

/* `y` is the result's value, which says where memory is. */
typedef void *Device(const Kernel *kernel, const Product *product, void *context, const void *y);
Device run_on_cpu, run_on_cuda;

/* One operator for one provider and type of activations. */
typedef struct Operator {
    CustomOp op;
    const char *name, *provider;
    Device *run;
    Dtype inputs[INPUTS]; /* the result has the bias's type */
} Operator;

struct Kernel {
    Ort ort;
    const Operator *op;
    Product product; /* as far as the attributes say */
};

void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result);
void *run_kernel(void *self, void *context);

void *refuse(const Kernel *kernel, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define TRY(call)                                                                                  \
    do {                                                                                           \
        void *failure = (call);                                                                    \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)
