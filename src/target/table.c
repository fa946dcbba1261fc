#include "target/table.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

enum {
    T32 = 1 << F32,
    T16 = 1 << F16,
    TB16 = 1 << BF16,
    FLOATS = T32 | T16 | TB16,
};

typedef struct Row {
    const char *providers; /* separated by spaces */
    Capability capability;
    unsigned dtypes;
    Version since; /* 0 for OLDEST_RUNTIME */
} Row;

/* docs/targets.md says which of these were run. */
static const Row rows[] = {
    {"cpu webgpu", CAN_GQA, T32 | T16},
    {"cuda trt-rtx", CAN_GQA, T16 | TB16},
    {"dml", CAN_GQA, T16},
    {"mlx", CAN_GQA, FLOATS},
    {"cpu webgpu", CAN_GQA_PACKED, T32 | T16},
    {"cuda trt-rtx", CAN_GQA_PACKED, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_ROTARY, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_WINDOW, FLOATS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_SOFTCAP, FLOATS},
    {"cpu cuda webgpu", CAN_GQA_SINK, FLOATS},
    {"cuda webgpu", CAN_GQA_NORMS, FLOATS, VERSION(1, 30)},
    {"cuda", CAN_TRANSPOSED_MATMUL, FLOATS | 1 << F64},
    {"cpu dml webgpu openvino", CAN_LAYER_NORM, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_LAYER_NORM, FLOATS},
    {"cpu dml webgpu openvino", CAN_RMS_NORM, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_RMS_NORM, FLOATS},
    {"cpu dml webgpu openvino", CAN_EARLY_NORMS, T32 | T16},
    {"cuda", CAN_EARLY_NORMS, FLOATS},
    {"cpu dml webgpu", CAN_SKIP_NORM, T32 | T16},
    {"mlx", CAN_SKIP_NORM, FLOATS},
    {"cuda", CAN_SKIP_NORM, T32 | TB16},
    {"cuda", CAN_SKIP_NORM, T16, VERSION(1, 30)}, /* earlier kernels sum squares in f16 */
    {"cpu", CAN_GELU, T32},
    {"webgpu openvino", CAN_GELU, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_GELU, FLOATS},
    {"cpu", CAN_MS_GELU, T32},
    {"dml webgpu", CAN_MS_GELU, T32 | T16},
    {"cuda", CAN_MS_GELU, FLOATS},
    {"cpu dml webgpu openvino qnn", CAN_MATMUL, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_MATMUL, FLOATS},
    {"cpu dml webgpu openvino", CAN_ATTENTION, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_ATTENTION, FLOATS},
    {"cpu dml webgpu openvino", CAN_ROTARY, T32 | T16},
    {"cuda trt-rtx mlx onnx-standard", CAN_ROTARY, FLOATS},
    {"cpu", CAN_TENSOR_SCATTER, T32 | T16, VERSION(1, 26)},
    {"cuda", CAN_TENSOR_SCATTER, FLOATS, VERSION(1, 30)},
    {"dml webgpu openvino", CAN_TENSOR_SCATTER, T32 | T16},
    {"trt-rtx mlx onnx-standard", CAN_TENSOR_SCATTER, FLOATS},
    {"cpu dml", CAN_FUSED_MATMUL, T32 | T16},
    {"cuda", CAN_FUSED_MATMUL, FLOATS | 1 << F64},
    {"cpu dml webgpu openvino", CAN_MATMUL_NBITS, T32 | T16},
    {"cuda trt-rtx mlx", CAN_MATMUL_NBITS, FLOATS},
    {"cpu", CAN_NBITS_INT8, T32 | T16},
    {"cuda", CAN_MATMUL_FP4, T16 | TB16, VERSION(1, 30)},
    {"cuda", CAN_MATMUL_FP8, T16 | TB16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GATHER_QUANTIZED, T32 | T16},
    {"cuda", CAN_GATHER_QUANTIZED, FLOATS, VERSION(1, 30)},
    {"cpu cuda dml webgpu trt-rtx mlx openvino qnn onnx-standard", CAN_DEQUANTIZE,
     1 << U4 | 1 << U8},
    {"cpu onnx-standard", CAN_DEQUANTIZE, 1 << F8E4M3},
    {"onnx-standard", CAN_DEQUANTIZE, 1 << F4E2M1},
    {"cuda", CAN_FP8_CACHE, T16 | TB16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GQA_COMPUTED_TOTAL, T32 | T16},
    {"cpu dml webgpu", CAN_MS_OTHER, T32 | T16},
    {"cuda", CAN_MS_OTHER, FLOATS},
    {"cpu", CAN_SPLIT_K, FLOATS},
    {"cuda", CAN_SPLIT_K, T16 | TB16},
    {"cpu cuda", CAN_ROUTER, T16 | TB16},
};

static const struct {
    const char *name;
    uint64_t largest_tensor;
} providers[] = {
    {"cpu"}, {"cuda"},     {"dml"}, {"webgpu", 256 << 20}, {"trt-rtx"},
    {"mlx"}, {"openvino"}, {"qnn"}, {"onnx-standard"},
};

#define DESCRIPTION(enumerator, name, meaning) {name, meaning},
static const struct {
    const char *name, *meaning;
} capabilities[] = {CAPABILITIES(DESCRIPTION)};

const char *capability_name(Capability capability)
{
    return capabilities[capability].name;
}

const char *capability_meaning(Capability capability)
{
    return capabilities[capability].meaning;
}

Provider *find_provider(const Table *table, const char *name)
{
    EACH (provider, table->providers)
        if (equals((*provider)->name, name))
            return *provider;
    return NULL;
}

Provider *add_provider(Table *table, const char *name)
{
    Provider *provider = NEW(table->arena, Provider, 1);
    provider->name = arena_printf(table->arena, "%s", name);
    for (Capability capability = 0; capability < CAPABILITY_COUNT; capability++)
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
            provider->since[capability][dtype] = NEVER;
    PUSH(table->arena, &table->providers, provider);
    return provider;
}

Table builtin_table(Arena *arena)
{
    Table table = {arena};
    for (size_t i = 0; i < COUNT(providers); i++)
        add_provider(&table, providers[i].name)->largest_tensor = providers[i].largest_tensor;
    for (const Row *row = rows; row < rows + COUNT(rows); row++) {
        char *names = arena_printf(arena, "%s", row->providers);
        for (const char *name; (name = strsep(&names, " "));)
            for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
                if (row->dtypes >> dtype & 1)
                    find_provider(&table, name)->since[row->capability][dtype] =
                        row->since ? row->since : OLDEST_RUNTIME;
    }
    return table;
}

Version provider_since(const Provider *provider, Capability capability, Dtype dtype)
{
    Version first = NEVER;
    for (Dtype each = 0; each < DTYPE_COUNT; each++)
        if (each == dtype || dtype == NO_DTYPE)
            first = MIN(first, provider->since[capability][each]);
    return first;
}

const char *provider_types(Arena *arena, const Provider *provider, Capability capability,
                           Version version)
{
    Strings names = {0};
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (provider->since[capability][dtype] <= version)
            PUSH(arena, &names, dtype_name(dtype));
    return join(arena, names, ", ");
}
