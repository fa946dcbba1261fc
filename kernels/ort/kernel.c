/* Checks a node's attributes when the session is created, and its inputs at each call, so that the
 * CPU and CUDA code can trust a Gemm. */
#include "ort/kernel.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANK = 64, WEIGHT_RANK = 3 };

void *error_status(const OpKernel *kernel, const char *format, ...)
{
    char message[256];
    int start = snprintf(message, sizeof message, "%s: ", kernel->op->name);
    va_list args;
    va_start(args, format);
    vsnprintf(message + start, sizeof message - (size_t)start, format, args);
    va_end(args);
    return kernel->ort.CreateStatus(INVALID_ARGUMENT, message);
}

/* Releases the status of a failure, for callers that give a message of their own. */
static bool succeeds(const OpKernel *kernel, void *status)
{
    if (status)
        kernel->ort.ReleaseStatus(status);
    return !status;
}

/* Reads an integer attribute from 1 to LARGEST_SIZE. */
static void *read_size(const OpKernel *kernel, const void *info, const char *name, int *size)
{
    int64_t value;
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, name, &value)) ||
        value < 1 || value > LARGEST_SIZE)
        return error_status(kernel, "attribute '%s' must be an integer from 1 to 2^30", name);
    *size = (int)value;
    return NULL;
}

/* It need not be the type of X: the runtime may run an f16 node in f32 between two Casts. */
static void *read_scale_type(OpKernel *kernel, const void *info)
{
    int64_t dtype;
    if (!succeeds(kernel, kernel->ort.KernelInfoGetAttribute_int64(info, "scale_type", &dtype)) ||
        (dtype != F32 && dtype != F16 && dtype != BF16))
        return error_status(kernel,
                            "attribute 'scale_type' must be 1, 10 or 16, for f32, f16 or bf16");
    kernel->gemm.scale_dtype = (Dtype)dtype;
    return NULL;
}

static bool allows_block_size(const Format *format, int block_size)
{
    if (format->block)
        return block_size == format->block;
    return block_size % K_STEP == 0 && PANEL % block_size == 0;
}

/* The attributes that RouterMatMul lacks. */
static void *read_quantization(OpKernel *kernel, const void *info)
{
    const Ort *ort = &kernel->ort;
    Gemm *gemm = &kernel->gemm;
    char name[16];
    size_t name_size = sizeof name;
    if (succeeds(kernel, ort->KernelInfoGetAttribute_string(info, "format", name, &name_size)))
        gemm->format = format_named(name);
    if (!gemm->format)
        return error_status(
            kernel,
            "attribute 'format' must be int3, int4, int5, int6, int8, mxfp4, nvfp4 or mxfp8");
    TRY(read_size(kernel, info, "block_size", &gemm->block_size));
    if (!allows_block_size(gemm->format, gemm->block_size))
        return error_status(kernel, "%s does not come in blocks of %d", name, gemm->block_size);
    if (gemm->format->kind == AFFINE)
        return read_scale_type(kernel, info);
    bool is_fp4 = gemm->format->kind == MXFP4 || gemm->format->kind == NVFP4;
    if (is_fp4 &&
        !succeeds(kernel, ort->KernelInfoGetAttribute_float(info, "factor", &gemm->factor)))
        return error_status(kernel, "%s needs the float attribute 'factor'", name);
    return NULL;
}

static void *read_attributes(OpKernel *kernel, const void *info)
{
    Gemm *gemm = &kernel->gemm;
    int layout = 0;
    TRY(read_size(kernel, info, "layout", &layout));
    if (layout != WEIGHT_LAYOUT)
        return error_status(
            kernel,
            "the weight has layout version %d, but this library reads only version %d; use the "
            "librewrite_ops.so of the rewrite release that wrote the model",
            layout, WEIGHT_LAYOUT);
    TRY(read_size(kernel, info, "K", &gemm->k));
    TRY(read_size(kernel, info, "N", &gemm->n));
    if (!gemm->is_router)
        TRY(read_quantization(kernel, info));

    int is_constant = 0;
    const void *weight = NULL;
    TRY(kernel->ort.KernelInfoGetConstantInput_tensor(info, INPUT_WEIGHT, &is_constant, &weight));
    gemm->is_weight_constant = is_constant;
    return NULL;
}

void *create_kernel(const CustomOp *op, const void *api, const void *info, void **result)
{
    const Operator *self = (const Operator *)op;
    OpKernel kernel = {
        .ort = ort_bind(api),
        .op = self,
        .gemm = {.is_router = self->is_router, .dtype = self->input_types[INPUT_X], .factor = 1},
    };
    TRY(read_attributes(&kernel, info));
    *result = malloc(sizeof kernel);
    if (!*result)
        return error_status(&kernel, "out of memory");
    memcpy(*result, &kernel, sizeof kernel);
    return NULL;
}

typedef struct Operand {
    void *value; /* the OrtValue, or NULL for an optional input that is left out */
    void *data;
    size_t rank;
    int64_t dims[MAX_RANK];
} Operand;

static void *read_operand(const OpKernel *kernel, const void *context, size_t index,
                          Operand *operand)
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
    bool is_valid = succeeds(kernel, ort->GetTensorElementType(info, &dtype)) &&
                    (Dtype)dtype == kernel->op->input_types[index] &&
                    succeeds(kernel, ort->GetDimensionsCount(info, &operand->rank)) &&
                    operand->rank <= MAX_RANK &&
                    succeeds(kernel, ort->GetDimensions(info, operand->dims, operand->rank));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    if (!is_valid)
        return error_status(kernel, "input %zu has the wrong type, or more than %d axes", index,
                            MAX_RANK);
    return ort->GetTensorMutableData(operand->value, &operand->data);
}

static void expected_weight_shape(const Gemm *gemm, int64_t dims[WEIGHT_RANK])
{
    if (gemm->is_router) {
        dims[0] = ROUTER_TERMS;
        dims[1] = gemm->n;
        dims[2] = term_pitch(gemm->k);
    } else {
        dims[0] = divide_up(gemm->n, PANEL);
        dims[1] = divide_up(gemm->k, PANEL);
        dims[2] = (int64_t)STRIPS * gemm_strip_layout(gemm).size;
    }
}

static void *check_weight(const OpKernel *kernel, const Operand *weight)
{
    int64_t dims[WEIGHT_RANK];
    expected_weight_shape(&kernel->gemm, dims);
    if (weight->rank != WEIGHT_RANK || memcmp(weight->dims, dims, sizeof dims) != 0)
        return error_status(kernel,
                            "the weight must have the shape [%" PRId64 ", %" PRId64 ", %" PRId64
                            "] for these attributes",
                            dims[0], dims[1], dims[2]);
    return NULL;
}

static void *check_shapes(const OpKernel *kernel, const Operand inputs[INPUT_COUNT])
{
    const Gemm *gemm = &kernel->gemm;
    const Operand *x = &inputs[INPUT_X], *weight = &inputs[INPUT_WEIGHT],
                  *bias = &inputs[INPUT_BIAS];
    if (x->rank == 0 || x->dims[x->rank - 1] != gemm->k)
        return error_status(kernel, "the last axis of X must have K = %d elements", gemm->k);
    TRY(check_weight(kernel, weight));
    if (bias->value && (bias->rank != 1 || bias->dims[0] != gemm->n))
        return error_status(kernel, "the bias must have the shape [%d]", gemm->n);
    return NULL;
}

static void *compute_gather(const OpKernel *kernel, void *context)
{
    const Gemm *gemm = &kernel->gemm;
    Operand weight = {0}, indices = {0};
    TRY(read_operand(kernel, context, GATHER_WEIGHT, &weight));
    TRY(read_operand(kernel, context, GATHER_INDICES, &indices));
    TRY(check_weight(kernel, &weight));
    if (indices.rank == MAX_RANK)
        return error_status(kernel, "the indices have too many axes");
    Gather gather = {.table = {.bytes = weight.data,
                               .panels_per_row = weight.dims[1],
                               .strip = gemm_strip_layout(gemm),
                               .kind = gemm->format->kind,
                               .bits = gemm->format->bits,
                               .scale_dtype = gemm->scale_dtype,
                               .factor = gemm->factor},
                     .indices = indices.data,
                     .count = 1,
                     .n = gemm->n,
                     .k = gemm->k};
    for (size_t axis = 0; axis < indices.rank; axis++)
        gather.count *= indices.dims[axis];
    Operand y = indices;
    y.dims[y.rank++] = gemm->k;
    TRY(kernel->ort.KernelContext_GetOutput(context, 0, y.dims, y.rank, &y.value));
    if (gather.count == 0)
        return NULL;
    TRY(kernel->ort.GetTensorMutableData(y.value, &y.data));
    gather.y = y.data;
    return kernel->op->gather(kernel, &gather, context);
}

void *compute_kernel(void *self, void *context)
{
    const OpKernel *kernel = self;
    if (kernel->op->is_gather)
        return compute_gather(kernel, context);
    Operand inputs[INPUT_COUNT] = {{0}};
    for (size_t i = 0; i < INPUT_COUNT; i++)
        TRY(read_operand(kernel, context, i, &inputs[i]));
    TRY(check_shapes(kernel, inputs));

    /* Y has the shape of X, with N for K. M is counted in a double, which cannot wrap around. */
    Operand y = inputs[INPUT_X];
    double rows = 1;
    for (size_t axis = 0; axis + 1 < y.rank; axis++)
        rows *= (double)y.dims[axis];
    if (rows > LARGEST_SIZE)
        return error_status(kernel, "X has more than 2^30 rows");
    y.dims[y.rank - 1] = kernel->gemm.n;
    TRY(kernel->ort.KernelContext_GetOutput(context, 0, y.dims, y.rank, &y.value));
    if (rows == 0)
        return NULL;

    Gemm gemm = kernel->gemm;
    gemm.m = (int)rows;
    gemm.x = inputs[INPUT_X].data;
    gemm.weight = inputs[INPUT_WEIGHT].data;
    gemm.bias = inputs[INPUT_BIAS].data;
    TRY(kernel->ort.GetTensorMutableData(y.value, &gemm.y));
    return kernel->op->compute(kernel, &gemm, context, y.value);
}
