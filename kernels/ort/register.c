/* The library's one entry point, and its table of operators. */
#include "abi/domain.h"
#include "ort/kernel.h"

static const Operator *operator_of(const CustomOp *op)
{
    return (const Operator *)op;
}

static const Signature *signature_of(const CustomOp *op)
{
    return operator_of(op)->signature;
}

static const char *name(const CustomOp *op)
{
    return signature_of(op)->name;
}

static const char *provider(const CustomOp *op)
{
    return operator_of(op)->provider->name;
}

static size_t input_count(const CustomOp *op)
{
    return signature_of(op)->input_count;
}

static int input_type(const CustomOp *op, size_t index)
{
    return (int)type_for(operator_of(op), signature_of(op)->input_types[index]);
}

static int input_characteristic(const CustomOp *op, size_t index)
{
    return signature_of(op)->optional_inputs >> index & 1 ? OPTIONAL_INPUT : REQUIRED_OPERAND;
}

static size_t output_count(const CustomOp *op)
{
    return signature_of(op)->output_count;
}

static int output_type(const CustomOp *op, size_t index)
{
    (void)index;
    return (int)type_for(operator_of(op), signature_of(op)->output_type);
}

static int output_characteristic(const CustomOp *op, size_t index)
{
    (void)op;
    (void)index;
    return REQUIRED_OPERAND;
}

static int input_memory_type(const CustomOp *op, size_t index)
{
    return signature_of(op)->host_inputs >> index & 1 ? HOST_MEMORY : PROVIDER_MEMORY;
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
                  .KernelDestroy = destroy_kernel}
#define OPERATOR(which, where, type) {CALLBACKS, .signature = &(which), .provider = &(where), .dtype = (type)}

static const Operator operators[] = {
    OPERATOR(QUANTIZED_MATMUL, ON_CPU, F32),
    OPERATOR(QUANTIZED_MATMUL, ON_CPU, F16),
    OPERATOR(QUANTIZED_MATMUL, ON_CPU, BF16),
    OPERATOR(FUSED_QUANTIZED_MATMUL, ON_CPU, F32),
    OPERATOR(FUSED_QUANTIZED_MATMUL, ON_CPU, F16),
    OPERATOR(FUSED_QUANTIZED_MATMUL, ON_CPU, BF16),
    OPERATOR(ROUTER_MATMUL, ON_CPU, F16), OPERATOR(ROUTER_MATMUL, ON_CPU, BF16),
    OPERATOR(QUANTIZED_GATHER, ON_CPU, F32),
    OPERATOR(DECODE_ATTENTION, ON_CPU, F16),
#ifdef WITH_CUDA
    OPERATOR(QUANTIZED_MATMUL, ON_CUDA, F16), OPERATOR(QUANTIZED_MATMUL, ON_CUDA, BF16),
    OPERATOR(FUSED_QUANTIZED_MATMUL, ON_CUDA, F16),
    OPERATOR(FUSED_QUANTIZED_MATMUL, ON_CUDA, BF16),
    OPERATOR(ROUTER_MATMUL, ON_CUDA, F16), OPERATOR(ROUTER_MATMUL, ON_CUDA, BF16),
    OPERATOR(QUANTIZED_GATHER, ON_CUDA, F32),
    OPERATOR(DECODE_ATTENTION, ON_CUDA, F16), OPERATOR(DECODE_ATTENTION, ON_CUDA, BF16),
#endif
};
/* clang-format on */

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

EXPORTED void *RegisterCustomOps(void *options, const OrtEntry *entry);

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
