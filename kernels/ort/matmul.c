/* The operators that have a weight. Checks a node's attributes when the session is created, and its
 * inputs at each call, so that the CPU and CUDA code can trust a Gemm. */
#include "ort/kernel.h"

#include <inttypes.h>

/* QuantizedMatMul and RouterMatMul have the first three. */
enum { X, WEIGHT, BIAS, GAIN, GATE_WEIGHT, RESIDUAL, FUSED_INPUT_COUNT };
enum { TABLE, INDICES, GATHER_INPUT_COUNT };
enum { WEIGHT_RANK = 3, INT8_ACCURACY_LEVEL = 4 };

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
    gemm->gate_factor = is_fp4 ? optional_float(kernel, info, "gate_factor", NAN) : 1;
    return NULL;
}

static bool is_constant(const OpKernel *kernel, const void *info, size_t index)
{
    int is_so = 0;
    const void *tensor;
    return succeeds(kernel,
                    kernel->ort.KernelInfoGetConstantInput_tensor(info, index, &is_so, &tensor)) &&
           is_so;
}

static void *create(OpKernel *kernel, const void *info)
{
    Gemm *gemm = &kernel->gemm;
    *gemm = (Gemm){
        .factor = 1,
        .gate_factor = 1,
        .epsilon = optional_float(kernel, info, "epsilon", NAN),
        .dtype = kernel->op->dtype,
        .is_weight_constant = is_constant(kernel, info, WEIGHT),
        .is_router = kernel->op->signature == &ROUTER_MATMUL,
    };
    kernel->is_gain_constant = is_constant(kernel, info, GAIN);
    kernel->is_gate_constant = is_constant(kernel, info, GATE_WEIGHT);
    kernel->cpu_kernels = select_cpu_kernels();
    int layout = 0;
    TRY(read_size(kernel, info, "layout", &layout));
    if (layout != WEIGHT_LAYOUT)
        return error_status(
            kernel,
            "the weight has layout version %d, but this library reads only version %d; use the "
            "librewrite_ops of the rewrite release that wrote the model",
            layout, WEIGHT_LAYOUT);
    TRY(read_size(kernel, info, "K", &gemm->k));
    TRY(read_size(kernel, info, "N", &gemm->n));
    if (gemm->is_router)
        return NULL;
    gemm->may_round_x = optional_int(kernel, info, "accuracy_level", 0) == INT8_ACCURACY_LEVEL;
    return read_quantization(kernel, info);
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
    if (weight->value && !has_shape(weight, WEIGHT_RANK, dims))
        return error_status(kernel,
                            "the weight must have the shape [%" PRId64 ", %" PRId64 ", %" PRId64
                            "] for these attributes",
                            dims[0], dims[1], dims[2]);
    return NULL;
}

static void *check_vector(const OpKernel *kernel, const Operand *vector, const char *name, int size)
{
    if (vector->value && !has_shape(vector, 1, (int64_t[]){size}))
        return error_status(kernel, "the %s must have the shape [%d]", name, size);
    return NULL;
}

static void *check_operands(const OpKernel *kernel, const Operand *in)
{
    const Gemm *gemm = &kernel->gemm;
    if (in[X].rank == 0 || in[X].dims[in[X].rank - 1] != gemm->k)
        return error_status(kernel, "the last axis of X must have K = %d elements", gemm->k);
    if (in[GAIN].value && isnan(gemm->epsilon))
        return error_status(kernel, "a gain needs the float attribute 'epsilon'");
    if (in[GATE_WEIGHT].value && isnan(gemm->gate_factor))
        return error_status(kernel, "an FP4 gate needs the float attribute 'gate_factor'");
    TRY(check_weight(kernel, &in[WEIGHT]));
    TRY(check_weight(kernel, &in[GATE_WEIGHT]));
    TRY(check_vector(kernel, &in[BIAS], "bias", gemm->n));
    return check_vector(kernel, &in[GAIN], "gain", gemm->k);
}

static void *compute_matmul(const OpKernel *kernel, void *context)
{
    Operand in[MOST_INPUTS];
    TRY(read_inputs(kernel, context, in));
    TRY(check_operands(kernel, in));

    /* Y has the shape of X, with N for K. M is counted in a double, which cannot wrap around. */
    Operand y = in[X];
    double rows = 1;
    for (size_t axis = 0; axis + 1 < y.rank; axis++)
        rows *= (double)y.dims[axis];
    if (rows > LARGEST_SIZE)
        return error_status(kernel, "X has more than 2^30 rows");
    y.dims[y.rank - 1] = kernel->gemm.n;
    if (in[RESIDUAL].value && !has_shape(&in[RESIDUAL], y.rank, y.dims))
        return error_status(kernel, "the residual must have the shape of Y");
    TRY(make_output(kernel, context, 0, &y));
    if (rows == 0)
        return NULL;

    Gemm gemm = kernel->gemm;
    gemm.m = (int)rows;
    gemm.x = in[X].data;
    gemm.weight = in[WEIGHT].data;
    gemm.bias = in[BIAS].data;
    gemm.gain = in[GAIN].data;
    gemm.gate_weight = in[GATE_WEIGHT].data;
    gemm.residual = in[RESIDUAL].data;
    gemm.y = y.data;
    gemm.is_weight_constant &=
        (!gemm.gate_weight || kernel->is_gate_constant) && (!gemm.gain || kernel->is_gain_constant);
    return kernel->op->provider->multiply(kernel, &gemm, context, y.value);
}

static void *compute_gather(const OpKernel *kernel, void *context)
{
    const Gemm *gemm = &kernel->gemm;
    Operand in[MOST_INPUTS];
    TRY(read_inputs(kernel, context, in));
    TRY(check_weight(kernel, &in[TABLE]));
    if (in[INDICES].rank == MAX_RANK)
        return error_status(kernel, "the indices have too many axes");
    Operand y = in[INDICES];
    y.dims[y.rank++] = gemm->k;
    TRY(make_output(kernel, context, 0, &y));
    Gather gather = {.table = {.bytes = in[TABLE].data,
                               .panels_per_row = in[TABLE].dims[1],
                               .strip = gemm_strip_layout(gemm),
                               .kind = gemm->format->kind,
                               .bits = gemm->format->bits,
                               .scale_dtype = gemm->scale_dtype,
                               .factor = gemm->factor},
                     .indices = in[INDICES].data,
                     .y = y.data,
                     .count = count_of(&in[INDICES]),
                     .n = gemm->n,
                     .k = gemm->k};
    return gather.count ? kernel->op->provider->gather(kernel, &gather, context) : NULL;
}

const Signature QUANTIZED_MATMUL = {
    .name = "QuantizedMatMul",
    .input_count = BIAS + 1,
    .output_count = 1,
    .input_types = {OWN_TYPE, U8, OWN_TYPE},
    .output_type = OWN_TYPE,
    .optional_inputs = 1 << BIAS,
    .create = create,
    .compute = compute_matmul,
};

const Signature FUSED_QUANTIZED_MATMUL = {
    .name = "FusedQuantizedMatMul",
    .input_count = FUSED_INPUT_COUNT,
    .output_count = 1,
    .input_types = {OWN_TYPE, U8, OWN_TYPE, OWN_TYPE, U8, OWN_TYPE},
    .output_type = OWN_TYPE,
    .optional_inputs = 1 << BIAS | 1 << GAIN | 1 << GATE_WEIGHT | 1 << RESIDUAL,
    .create = create,
    .compute = compute_matmul,
};

const Signature ROUTER_MATMUL = {
    .name = "RouterMatMul",
    .input_count = BIAS + 1,
    .output_count = 1,
    .input_types = {OWN_TYPE, BF16, F32},
    .output_type = F32,
    .optional_inputs = 1 << BIAS,
    .create = create,
    .compute = compute_matmul,
};

const Signature QUANTIZED_GATHER = {
    .name = "QuantizedGather",
    .input_count = GATHER_INPUT_COUNT,
    .output_count = 1,
    .input_types = {U8, I64},
    .output_type = F32,
    .create = create,
    .compute = compute_gather,
};
