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
    (void)op;
    return INPUTS;
}

static int input_type(const CustomOp *op, size_t index)
{
    return (int)operator_of(op)->inputs[index];
}

static int input_need(const CustomOp *op, size_t index)
{
    (void)op;
    return index == INPUT_BIAS ? OPTIONAL_INPUT : 0;
}

static size_t output_count(const CustomOp *op)
{
    (void)op;
    return 1;
}

static int output_type(const CustomOp *op, size_t index)
{
    (void)index;
    return input_type(op, INPUT_BIAS);
}

/* A required output; an input in the provider's own memory. */
static int the_default(const CustomOp *op, size_t index)
{
    (void)op, (void)index;
    return 0;
}

/* clang-format off */
#define CALLBACKS                                                                                  \
    {ORT_API_LEVEL, .GetName = name, .GetExecutionProviderType = provider,                         \
     .GetInputTypeCount = input_count, .GetInputType = input_type,                                 \
     .GetInputCharacteristic = input_need, .GetInputMemoryType = the_default,                      \
     .GetOutputTypeCount = output_count, .GetOutputType = output_type,                             \
     .GetOutputCharacteristic = the_default, .CreateKernelV2 = create_kernel,                      \
     .KernelComputeV2 = run_kernel, .KernelDestroy = free}
#define CPU "CPUExecutionProvider", run_on_cpu
#define CUDA "CUDAExecutionProvider", run_on_cuda

static const Operator operators[] = {
    {CALLBACKS, "QuantizedMatMul", CPU, {F32, U8, F32}},
    {CALLBACKS, "QuantizedMatMul", CPU, {F16, U8, F16}},
    {CALLBACKS, "QuantizedMatMul", CPU, {BF16, U8, BF16}},
    {CALLBACKS, "RouterMatMul", CPU, {F16, BF16, F32}},
    {CALLBACKS, "RouterMatMul", CPU, {BF16, BF16, F32}},
#ifdef WITH_CUDA
    {CALLBACKS, "QuantizedMatMul", CUDA, {F16, U8, F16}},
    {CALLBACKS, "QuantizedMatMul", CUDA, {BF16, U8, BF16}},
    {CALLBACKS, "RouterMatMul", CUDA, {F16, BF16, F32}},
    {CALLBACKS, "RouterMatMul", CUDA, {BF16, BF16, F32}},
#endif
};
/* clang-format on */

__attribute__((visibility("default"))) void *RegisterCustomOps(void *options,
                                                               const OrtEntry *entry);

/* The domain must outlive every session made from `options`, and nothing says when that is. It is
 * a few hundred bytes, and stays. */
void *RegisterCustomOps(void *options, const OrtEntry *entry)
{
    const OrtSlot *slots = entry->get_api(ORT_API_LEVEL);
    if (!slots) {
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
