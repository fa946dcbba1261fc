/* Checks all that a model says of a node, so that the kernels can trust a Product. */
#include "ort/kernel.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 64 };

void *refuse(const Kernel *kernel, const char *format, ...)
{
    char message[256];
    int start = snprintf(message, sizeof message, "%s: ", kernel->op->name);
    va_list args;
    va_start(args, format);
    vsnprintf(message + start, sizeof message - (size_t)start, format, args);
    va_end(args);
    return kernel->ort.CreateStatus(INVALID_ARGUMENT, message);
}

static bool succeeds(const Kernel *kernel, void *status)
{
    if (status)
        kernel->ort.ReleaseStatus(status);
    return !status;
}

static void *read_size(const Kernel *kernel, const void *info, const char *name, int *size)
{
    int64_t value;
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, name, &value)) ||
        value < 1 || value > LARGEST_SIZE)
        return refuse(kernel, "attribute '%s' must be an integer from 1 to 2^30", name);
    *size = (int)value;
    return NULL;
}

/* It need not be the type of X: the runtime may run an f16 node in f32 between two Casts. */
static void *read_scale_type(Kernel *kernel, const void *info)
{
    int64_t dtype;
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, "scale_type", &dtype)) ||
        (dtype != F32 && dtype != F16 && dtype != BF16))
        return refuse(kernel, "attribute 'scale_type' must be 1, 10 or 16, for f32, f16 or bf16");
    kernel->product.scale_dtype = (Dtype)dtype;
    return NULL;
}

static void *read_format(Kernel *kernel, const void *info)
{
    Product *product = &kernel->product;
    char name[16];
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_string(info, "format", name,
                                                                    &(size_t){sizeof name})) ||
        !(product->format = format_named(name)))
        return refuse(
            kernel,
            "attribute 'format' must be int3, int4, int5, int6, int8, mxfp4, nvfp4 or mxfp8");
    TRY(read_size(kernel, info, "block_size", &product->block));
    if (product->format->block ? product->block != product->format->block
                               : product->block % STRIP || PANEL % product->block)
        return refuse(kernel, "%s does not come in blocks of %d", name, product->block);
    if (product->format->kind == AFFINE)
        return read_scale_type(kernel, info);
    if (product->format->bits == 4 && !succeeds(kernel, kernel->ort.KernelInfoGetAttribute_float(
                                                            info, "factor", &product->factor)))
        return refuse(kernel, "%s needs the float attribute 'factor'", name);
    return NULL;
}

static void *read_attributes(Kernel *kernel, const void *info)
{
    Product *product = &kernel->product;
    int layout = 0, is_constant = 0;
    TRY(read_size(kernel, info, "layout", &layout));
    if (layout != WEIGHT_LAYOUT)
        return refuse(kernel,
                      "the weight has layout %d, and this library knows only %d: use the one "
                      "that came with the rewrite that wrote the model",
                      layout, WEIGHT_LAYOUT);
    TRY(read_size(kernel, info, "K", &product->k));
    TRY(read_size(kernel, info, "N", &product->n));
    if (kernel->op->inputs[INPUT_WEIGHT] == U8)
        TRY(read_format(kernel, info));
    TRY(kernel->ort.KernelInfoGetConstantInput_tensor(info, INPUT_WEIGHT, &is_constant,
                                                      &(const void *){NULL}));
    product->is_weight_constant = is_constant;
    return NULL;
}

void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result)
{
    Kernel kernel = {.ort = ort_bind(api), .op = (const Operator *)op, .product = {.factor = 1}};
    kernel.product.dtype = kernel.op->inputs[INPUT_X];
    TRY(read_attributes(&kernel, info));
    if (!(*result = malloc(sizeof kernel)))
        return refuse(&kernel, "out of memory");
    memcpy(*result, &kernel, sizeof kernel);
    return NULL;
}

/* `value` is NULL for an input that is left out. */
typedef struct Operand {
    void *value, *data;
    size_t rank;
    int64_t dims[MOST_AXES];
} Operand;

static void *read_operand(const Kernel *kernel, const void *context, size_t index, Operand *operand)
{
    const Ort *ort = &kernel->ort;
    size_t count;
    TRY(ort->KernelContext_GetInputCount(context, &count));
    if (index < count)
        TRY(ort->KernelContext_GetInput(context, index, &operand->value));
    if (!operand->value)
        return NULL;
    void *info;
    int dtype;
    TRY(ort->GetTensorTypeAndShape(operand->value, &info));
    bool fits = succeeds(kernel, ort->GetTensorElementType(info, &dtype)) &&
                (Dtype)dtype == kernel->op->inputs[index] &&
                succeeds(kernel, ort->GetDimensionsCount(info, &operand->rank)) &&
                operand->rank <= MOST_AXES &&
                succeeds(kernel, ort->GetDimensions(info, operand->dims, operand->rank));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return fits ? ort->GetTensorMutableData(operand->value, &operand->data)
                : refuse(kernel, "input %zu has the wrong type, or more than %d axes", index,
                         MOST_AXES);
}

static void *check_operands(const Kernel *kernel, const Operand in[INPUTS])
{
    const Product *product = &kernel->product;
    const Operand *x = &in[INPUT_X], *weight = &in[INPUT_WEIGHT], *bias = &in[INPUT_BIAS];
    int64_t dims[3] = {TERMS, product->n, term_pitch(product->k)};
    if (product->format) {
        dims[0] = divide_up(product->n, PANEL);
        dims[1] = divide_up(product->k, PANEL);
        dims[2] = (int64_t)STRIPS * strips_of(product).size;
    }
    if (!x->rank || x->dims[x->rank - 1] != product->k)
        return refuse(kernel, "the last axis of X must have K = %d elements", product->k);
    if (weight->rank != 3 || memcmp(weight->dims, dims, sizeof dims) != 0)
        return refuse(kernel,
                      "the weight must have the shape [%" PRId64 ", %" PRId64 ", %" PRId64
                      "] for these attributes",
                      dims[0], dims[1], dims[2]);
    if (bias->value && (bias->rank != 1 || bias->dims[0] != product->n))
        return refuse(kernel, "the bias must have the shape [%d]", product->n);
    return NULL;
}

void *run_kernel(void *self, void *context)
{
    const Kernel *kernel = self;
    Operand in[INPUTS] = {{0}};
    for (size_t i = 0; i < INPUTS; i++)
        TRY(read_operand(kernel, context, i, &in[i]));
    TRY(check_operands(kernel, in));

    Operand y = in[INPUT_X];
    double rows = 1;
    for (size_t axis = 0; axis + 1 < y.rank; axis++)
        rows *= (double)y.dims[axis];
    if (rows > LARGEST_SIZE)
        return refuse(kernel, "X has more than 2^30 rows");
    y.dims[y.rank - 1] = kernel->product.n;
    TRY(kernel->ort.KernelContext_GetOutput(context, 0, y.dims, y.rank, &y.value));
    if (rows == 0)
        return NULL;

    Product product = kernel->product;
    product.m = (int)rows;
    product.x = in[INPUT_X].data;
    product.weight = in[INPUT_WEIGHT].data;
    product.bias = in[INPUT_BIAS].data;
    TRY(kernel->ort.GetTensorMutableData(y.value, &product.y));
    return kernel->op->run(kernel, &product, context, y.value);
}
