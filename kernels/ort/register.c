/* The library's one entry point, and its table of operators. */
#include "abi/domain.h"
#include "ort/kernel.h"

#include <stdlib.h>

static const Operator *operator_of(const CustomOp *op)
{
    return (const Operator *)op;
}

static const char *name(const CustomOp *op)
{
    return operator_of(op)->name;
}

static const char *provider(const CustomOp *op)
{
    return operator_of(op)->provider;
}

static size_t input_count(const CustomOp *op)
{
    return operator_of(op)->is_gather ? GATHER_INPUT_COUNT : INPUT_COUNT;
}

static int input_type(const CustomOp *op, size_t index)
{
    return (int)operator_of(op)->input_types[index];
}

static int input_characteristic(const CustomOp *op, size_t index)
{
    (void)op;
    return index == INPUT_BIAS ? OPTIONAL_INPUT : REQUIRED_OPERAND;
}

static size_t output_count(const CustomOp *op)
{
    (void)op;
    return 1;
}

static int output_type(const CustomOp *op, size_t index)
{
    (void)index;
    return (int)operator_of(op)->output_type;
}

static int output_characteristic(const CustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return REQUIRED_OPERAND;
}

static int input_memory_type(const CustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return PROVIDER_MEMORY;
}

/* clang-format off */
#define CALLBACKS                                                                                  \
    .callbacks = {.version = ORT_API_LEVEL,                                                        \
                  .GetName = name,                                                                 \
                  .GetExecutionProviderType = provider,                                            \
                  .GetInputTypeCount = input_count,                                                \
                  .GetInputType = input_type,                                                      \
                  .GetInputCharacteristic = input_characteristic,                                  \
                  .GetInputMemoryType = input_memory_type,                                         \
                  .GetOutputTypeCount = output_count,                                              \
                  .GetOutputType = output_type,                                                    \
                  .GetOutputCharacteristic = output_characteristic,                                \
                  .CreateKernelV2 = create_kernel,                                                 \
                  .KernelComputeV2 = compute_kernel,                                               \
                  .KernelDestroy = free}
#define QUANTIZED_MATMUL(x_type)                                                                   \
    CALLBACKS, .name = "QuantizedMatMul", .output_type = (x_type),                                 \
    .input_types = {[INPUT_X] = (x_type), [INPUT_WEIGHT] = U8, [INPUT_BIAS] = (x_type)}
#define ROUTER_MATMUL(x_type)                                                                      \
    CALLBACKS, .name = "RouterMatMul", .is_router = true, .output_type = F32,                      \
    .input_types = {[INPUT_X] = (x_type), [INPUT_WEIGHT] = BF16, [INPUT_BIAS] = F32}
#define QUANTIZED_GATHER                                                                           \
    CALLBACKS, .name = "QuantizedGather", .is_gather = true, .output_type = F32,                   \
    .input_types = {[GATHER_WEIGHT] = U8, [GATHER_INDICES] = I64}
#define ON_CPU .provider = "CPUExecutionProvider", .compute = compute_on_cpu, .gather = gather_on_cpu
#define ON_CUDA .provider = "CUDAExecutionProvider", .compute = compute_on_cuda, .gather = gather_on_cuda

static const Operator operators[] = {
    {QUANTIZED_MATMUL(F32), ON_CPU},
    {QUANTIZED_MATMUL(F16), ON_CPU},
    {QUANTIZED_MATMUL(BF16), ON_CPU},
    {ROUTER_MATMUL(F16), ON_CPU},
    {ROUTER_MATMUL(BF16), ON_CPU},
    {QUANTIZED_GATHER, ON_CPU},
#ifdef WITH_CUDA
    {QUANTIZED_MATMUL(F16), ON_CUDA},
    {QUANTIZED_MATMUL(BF16), ON_CUDA},
    {ROUTER_MATMUL(F16), ON_CUDA},
    {ROUTER_MATMUL(BF16), ON_CUDA},
    {QUANTIZED_GATHER, ON_CUDA},
#endif
};
/* clang-format on */

__attribute__((visibility("default"))) void *RegisterCustomOps(void *options,
                                                               const OrtEntry *entry);

/* The domain must outlive every session made from `options`, and nothing says when that is. It is
 * a few hundred bytes, and is never freed. */
void *RegisterCustomOps(void *options, const OrtEntry *entry)
{
    const OrtSlot *slots = entry->get_api(ORT_API_LEVEL);
    if (!slots) {
        /* The runtime is too old. CreateStatus is the first function in every version of the API.
         */
        void *(*create_status)(int, const char *) =
            (void *(*)(int, const char *))entry->get_api(1)[0];
        return create_status(INVALID_ARGUMENT, "librewrite_ops needs ONNX Runtime 1.18 or later");
    }
    Ort ort = ort_bind(slots);
    void *domain;
    TRY(ort.CreateCustomOpDomain(OWN_DOMAIN, &domain));
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++)
        TRY(ort.CustomOpDomain_Add(domain, &operators[i]));
    return ort.AddCustomOpDomain(options, domain);
}
