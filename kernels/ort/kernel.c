/* What all operators share: a kernel's life, its attributes, and its operands. */
#include "ort/kernel.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *error_status(const OpKernel *kernel, const char *format, ...)
{
    char message[256];
    int start = snprintf(message, sizeof message, "%s: ", kernel->op->signature->name);
    va_list args;
    va_start(args, format);
    vsnprintf(message + start, sizeof message - (size_t)start, format, args);
    va_end(args);
    return kernel->ort.CreateStatus(INVALID_ARGUMENT, message);
}

bool succeeds(const OpKernel *kernel, void *status)
{
    if (status)
        kernel->ort.ReleaseStatus(status);
    return !status;
}

void *read_size(const OpKernel *kernel, const void *info, const char *name, int *size)
{
    int64_t value;
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, name, &value)) ||
        value < 1 || value > LARGEST_SIZE)
        return error_status(kernel, "attribute '%s' must be an integer from 1 to 2^30", name);
    *size = (int)value;
    return NULL;
}

int64_t optional_int(const OpKernel *kernel, const void *info, const char *name, int64_t fallback)
{
    int64_t value;
    bool is_given = succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, name, &value));
    return is_given ? value : fallback;
}

float optional_float(const OpKernel *kernel, const void *info, const char *name, float fallback)
{
    float value;
    bool is_given = succeeds(kernel, kernel->ort.KernelInfoGetAttribute_float(info, name, &value));
    return is_given ? value : fallback;
}

void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result)
{
    OpKernel first = {.ort = ort_bind(api), .op = (const Operator *)op};
    OpKernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return error_status(&first, "out of memory");
    *kernel = first;
    void *status = kernel->op->signature->create(kernel, info);
    if (status)
        destroy_kernel(kernel);
    else
        *result = kernel;
    return status;
}

void *compute_kernel(void *self, void *context)
{
    const OpKernel *kernel = self;
    return kernel->op->signature->compute(kernel, context);
}

void destroy_kernel(void *self)
{
    OpKernel *kernel = self;
    if (kernel && kernel->stock_attention)
        kernel->ort.ReleaseOp(kernel->stock_attention);
    free(kernel);
}

static void *read_operand(const OpKernel *kernel, const void *context, size_t index,
                          Operand *operand)
{
    const Ort *ort = &kernel->ort;
    size_t count;
    operand->value = operand->data = NULL;
    operand->rank = 0;
    TRY(ort->KernelContext_GetInputCount(context, &count));
    if (index < count)
        TRY(ort->KernelContext_GetInput(context, index, &operand->value));
    if (!operand->value)
        return NULL;
    void *info;
    int dtype;
    TRY(ort->GetTensorTypeAndShape(operand->value, &info));
    bool is_valid =
        succeeds(kernel, ort->GetTensorElementType(info, &dtype)) &&
        (Dtype)dtype == type_for(kernel->op, kernel->op->signature->input_types[index]) &&
        succeeds(kernel, ort->GetDimensionsCount(info, &operand->rank)) &&
        operand->rank <= MAX_RANK &&
        succeeds(kernel, ort->GetDimensions(info, operand->dims, operand->rank));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    if (!is_valid)
        return error_status(kernel, "input %zu has the wrong type, or more than %d axes", index,
                            MAX_RANK);
    return ort->GetTensorMutableData(operand->value, &operand->data);
}

void *read_inputs(const OpKernel *kernel, const void *context, Operand *inputs)
{
    for (size_t i = 0; i < MOST_INPUTS; i++)
        TRY(read_operand(kernel, context, i, &inputs[i]));
    return NULL;
}

void *make_output(const OpKernel *kernel, void *context, size_t index, Operand *output)
{
    const Ort *ort = &kernel->ort;
    TRY(ort->KernelContext_GetOutput(context, index, output->dims, output->rank, &output->value));
    if (!output->value)
        return error_status(kernel, "output %zu may not be left out", index);
    return ort->GetTensorMutableData(output->value, &output->data);
}

bool has_shape(const Operand *operand, size_t rank, const int64_t *dims)
{
    return operand->rank == rank && memcmp(operand->dims, dims, rank * sizeof *dims) == 0;
}

int64_t count_of(const Operand *operand)
{
    int64_t count = 1;
    for (size_t axis = 0; axis < operand->rank; axis++)
        count *= operand->dims[axis];
    return count;
}
