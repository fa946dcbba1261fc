/* The built-in capability table: what the kernel registries show, then three short lists by hand.
 * Each row by hand has its source. "Ran" is on the real runtime, and tests/test_runtimes.py or
 * tools/probe_limits.py repeats it; "read" is in the runtime's source or documentation. */
#include "target/table.h"

#include "target/rows.h"

static const Provider providers[] = {
    {.name = "cpu", .registry = CPU_KERNELS},
    {.name = "cuda", .registry = CUDA_KERNELS},
    {.name = "dml"},
    {.name = "webgpu", .largest_tensor = 256 << 20},
    {.name = "trt-rtx"},
    {.name = "mlx"},
    {.name = "openvino"},
    {.name = "qnn"},
    {.name = "onnx-standard", .registry = CPU_KERNELS, .is_onnx_standard = true},
};

enum { ANY_OPSET = 0 };

/* The capabilities that are one operator, whose kernels tell the types and the releases. */
static const struct {
    Capability capability;
    const char *domain, *name;
    const char *variable; /* the type variable that the capability's type is bound to */
    int64_t opset;        /* the first whose kernels count */
} operators[] = {
    {CAN_GQA, MS_DOMAIN, "GroupQueryAttention", "T", ANY_OPSET},
    {CAN_MHA, MS_DOMAIN, "MultiHeadAttention", "T", ANY_OPSET},
    {CAN_LAYER_NORM, "", "LayerNormalization", "T", 17},
    {CAN_RMS_NORM, "", "RMSNormalization", "T", ANY_OPSET},
    {CAN_EARLY_NORMS, "", "SimplifiedLayerNormalization", "T", ANY_OPSET},
    {CAN_SKIP_NORM, MS_DOMAIN, "SkipSimplifiedLayerNormalization", "T", ANY_OPSET},
    {CAN_GELU, "", "Gelu", "T", ANY_OPSET},
    {CAN_MS_GELU, MS_DOMAIN, "QuickGelu", "T", ANY_OPSET},
    {CAN_MATMUL, "", "MatMul", "T", ANY_OPSET},
    {CAN_ATTENTION, "", "Attention", "T1", ANY_OPSET},
    {CAN_ROTARY, "", "RotaryEmbedding", "T", ANY_OPSET},
    {CAN_TENSOR_SCATTER, "", "TensorScatter", "T", ANY_OPSET},
    {CAN_FUSED_MATMUL, MS_DOMAIN, "FusedMatMul", "T", ANY_OPSET},
    {CAN_MATMUL_NBITS, MS_DOMAIN, "MatMulNBits", "T1", ANY_OPSET},
    {CAN_MATMUL_FP4, MS_DOMAIN, "MatMulBlockQuantizedFp4Weight", "T", ANY_OPSET},
    {CAN_MATMUL_FP8, MS_DOMAIN, "MatMulBlockQuantizedFp8Weight", "T", ANY_OPSET},
    {CAN_GATHER_QUANTIZED, MS_DOMAIN, "GatherBlockQuantized", "T2", ANY_OPSET},
};

/* What a provider has from a release on, where no registry shows it. */
static const Row grants[] = {
    /* Ran on cpu, cuda, webgpu and openvino. For the others: read in what the mobius exporter and
     * onnxruntime-genai's builder emit for them. */
    {"webgpu", CAN_GQA, IN_F32 | IN_F16, ALWAYS},
    {"trt-rtx", CAN_GQA, IN_F16 | IN_BF16, ALWAYS},
    {"dml", CAN_GQA, IN_F16, ALWAYS},
    {"mlx", CAN_GQA, FLOATS, ALWAYS},
    {"cpu webgpu", CAN_GQA_PACKED, IN_F32 | IN_F16, ALWAYS},
    {"cuda trt-rtx", CAN_GQA_PACKED, FLOATS, ALWAYS},
    {"cpu cuda webgpu trt-rtx mlx", CAN_GQA_ROTARY, FLOATS, ALWAYS},
    /* These need a source of their own, since webgpu ignores the softcap in silence. For trt-rtx it
     * is onnxruntime-genai's pull request 1523. */
    {"cpu cuda webgpu trt-rtx", CAN_GQA_WINDOW, FLOATS, ALWAYS},
    {"cpu cuda", CAN_GQA_SOFTCAP, FLOATS, ALWAYS},
    {"cpu cuda webgpu", CAN_GQA_SINK, FLOATS, ALWAYS},
    {"cuda", CAN_GQA_NORMS, FLOATS, VERSION(1, 30)},
    {"webgpu", CAN_GQA_NORMS, FLOATS, VERSION(1, 28)},
    {"cuda", CAN_MHA_PACKED, IN_F16 | IN_BF16, VERSION(1, 32)},
    {"cuda", CAN_FP8_CACHE, IN_F16 | IN_BF16, VERSION(1, 30)},
    {"cpu webgpu", CAN_GQA_COMPUTED_TOTAL, IN_F32 | IN_F16, ALWAYS},
    {"cuda webgpu dml trt-rtx", CAN_GRAPH_CAPTURE, FLOATS, ALWAYS},
    /* Ran. In f16 the cpu casts the weights. Before 1.31, its QMoE is 3 to 60 times as slow as a
     * MatMulNBits for each expert. For cuda, these are the first releases that were run. */
    {"cpu", CAN_MOE, IN_F32, ALWAYS},
    {"cpu", CAN_QMOE, IN_F32 | IN_F16, VERSION(1, 31)},
    {"cuda", CAN_MOE, FLOATS, VERSION(1, 28)},
    {"cuda", CAN_QMOE, IN_F16 | IN_BF16, VERSION(1, 28)},
    {"cuda", CAN_QMOE_MXFP4, IN_F16 | IN_BF16, VERSION(1, 30)},
    {"cuda", CAN_QMOE_SYMMETRIC_GEMV, IN_F16 | IN_BF16, VERSION(1, 28)},
    {"cuda", CAN_MOE_GEGLU, FLOATS, VERSION(1, 32)},
    {"cuda", CAN_MOE_RELU2, FLOATS, VERSION(1, 32)},
    {"cuda", CAN_MOE_STABLE_TIES, FLOATS, VERSION(1, 28)},
    /* Ran. In f16 the cpu casts the state around these. */
    {"cpu", CAN_CAUSAL_CONV, IN_F32, VERSION(1, 26)},
    {"cpu", CAN_LINEAR_ATTENTION, IN_F32, VERSION(1, 26)},
    {"cpu", CAN_GATED_NORM, IN_F32, VERSION(1, 30)},
    {"cuda", CAN_CAUSAL_CONV, IN_F32 | IN_F16, VERSION(1, 28)},
    {"cuda", CAN_CAUSAL_CONV, IN_BF16, VERSION(1, 30)},
    {"cuda", CAN_LINEAR_ATTENTION, IN_F32 | IN_F16, VERSION(1, 28)},
    {"cuda", CAN_LINEAR_ATTENTION, IN_BF16, VERSION(1, 30)},
    {"cuda", CAN_GATED_NORM, FLOATS, VERSION(1, 30)},
    {"cuda", CAN_TRANSPOSED_MATMUL, ALL_FLOATS, ALWAYS},
    {"dml webgpu openvino qnn", CAN_LAYER_NORM, IN_F32 | IN_F16, ALWAYS},
    /* On openvino, a decoder with it does not load. */
    {"dml webgpu qnn", CAN_RMS_NORM, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu openvino", CAN_EARLY_NORMS, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu", CAN_SKIP_NORM, IN_F32 | IN_F16, ALWAYS},
    {"mlx", CAN_SKIP_NORM, FLOATS, ALWAYS},
    {"dml webgpu openvino qnn", CAN_GELU, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu", CAN_MS_GELU, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu openvino qnn", CAN_MATMUL, IN_F32 | IN_F16, ALWAYS},
    /* webgpu leaves it to the CPU, and openvino refuses it. */
    {"dml", CAN_ATTENTION, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu", CAN_ROTARY, IN_F32 | IN_F16, ALWAYS},
    {"dml", CAN_FUSED_MATMUL, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu openvino", CAN_MATMUL_NBITS, IN_F32 | IN_F16, ALWAYS},
    {"trt-rtx mlx", CAN_MATMUL_NBITS, FLOATS, ALWAYS},
    {"cpu", CAN_NBITS_INT8, IN_F32 | IN_F16, ALWAYS},
    {"cuda", CAN_NBITS_FPA_INTB, IN_F16, VERSION(1, 30)},
    {"cuda", CAN_NBITS_FPA_INTB, IN_BF16, VERSION(1, 31)},
    {"webgpu", CAN_GATHER_QUANTIZED, IN_F32 | IN_F16, ALWAYS},
    {"cpu cuda dml webgpu trt-rtx mlx openvino qnn onnx-standard", CAN_DEQUANTIZE,
     DTYPE_BIT(U4) | DTYPE_BIT(U8), ALWAYS},
    {"cpu onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F8E4M3), ALWAYS},
    {"cpu cuda dml webgpu openvino qnn", CAN_MS_QUANTIZERS, IN_F32 | IN_F16, ALWAYS},
    {"dml webgpu", CAN_MS_OTHER, IN_F32 | IN_F16, ALWAYS},
    {"cpu cuda", CAN_MS_OTHER, ALL_FLOATS, ALWAYS}, /* their registries say which */

    /* The ONNX standard, which the compiling providers follow. */
    {"trt-rtx mlx onnx-standard", CAN_LAYER_NORM, ALL_FLOATS, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_RMS_NORM, ALL_FLOATS, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_GELU, ALL_FLOATS, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_MATMUL, FLOATS, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_ATTENTION, FLOATS, ALWAYS},
    {"trt-rtx mlx onnx-standard", CAN_ROTARY, FLOATS, ALWAYS},
    {"trt-rtx mlx", CAN_TENSOR_SCATTER, FLOATS, ALWAYS},
    {"onnx-standard", CAN_TENSOR_SCATTER, FLOATS, VERSION(1, 25)}, /* the CPU's first kernel */
    {"onnx-standard", CAN_DEQUANTIZE, DTYPE_BIT(F4E2M1), ALWAYS},

    /* Our operator library. */
    {"cpu", CAN_SPLIT_K, FLOATS, ALWAYS},
    {"cuda", CAN_DECODE_ATTENTION, IN_F16 | IN_BF16, ALWAYS},
    {"cuda", CAN_SPLIT_K, IN_F16 | IN_BF16, ALWAYS},
    {"cpu cuda", CAN_ROUTER, IN_F16 | IN_BF16, ALWAYS},
};

/* What a provider refuses or gets wrong before a release, though it has the kernel. */
static const Row limits[] = {
    /* Ran: the variance is mean(x^2) - mean(x)^2, which is NaN for a mean of 3000 and a spread
       of 1. */
    {"cpu onnx-standard", CAN_NORM_LARGE_MEAN, ALL_FLOATS, VERSION(1, 27)},
    {"webgpu openvino", CAN_NORM_LARGE_MEAN, ALL_FLOATS, NEVER},
    {"cpu", CAN_SKIP_NORM_LARGE_MEAN, ALL_FLOATS, VERSION(1, 30)},
    {"cuda", CAN_SKIP_NORM_LARGE_MEAN, ALL_FLOATS, VERSION(1, 32)},
    {"webgpu", CAN_SKIP_NORM_LARGE_MEAN, ALL_FLOATS, NEVER},
    /* Not known, and it would be wrong in silence. */
    {"dml trt-rtx mlx qnn", CAN_NORM_LARGE_MEAN, ALL_FLOATS, NEVER},
    {"dml mlx", CAN_SKIP_NORM_LARGE_MEAN, ALL_FLOATS, NEVER},
    /* Read (issue 29034): the kernel sums squares in f16. */
    {"cuda", CAN_SKIP_NORM, IN_F16, VERSION(1, 30)},
    /* Read in what mobius lowers for it. */
    {"qnn", CAN_RMS_NORM_OF_HEADS, ALL_FLOATS, NEVER},

    /* Ran: the int8 kernels pack a constant weight at load, and give garbage if its scales or zero
     * points are not at hand then. Around an f16 node the runtime itself may cast the scales. */
    {"cpu", CAN_NBITS_COMPUTED_SCALES, ALL_FLOATS, NEVER},
    {"cpu", CAN_NBITS_OUTER_SCALES, ALL_FLOATS, VERSION(1, 29)},
    {"cpu", CAN_NBITS_ACCURACY, IN_F16, NEVER},
    /* Ran: it throws. */
    {"cuda", CAN_NBITS_LARGE_BLOCKS, ALL_FLOATS, NEVER},
    /* Read: the weight is taken to have no padding. */
    {"dml", CAN_NBITS_PADDED_ROWS, ALL_FLOATS, NEVER},
    /* Ran: zero points are indexed without their rows' padding (pull request 26506). The CPU gives
     * garbage, and webgpu throws. For cuda, this is the first release that was run. */
    {"cpu", CAN_GATHER_ODD_BLOCKS, ALL_FLOATS, VERSION(1, 27)},
    {"cuda", CAN_GATHER_ODD_BLOCKS, ALL_FLOATS, VERSION(1, 32)},
    {"webgpu", CAN_GATHER_ODD_BLOCKS, ALL_FLOATS, NEVER},
    /* Registered earlier, but never run on an earlier release. */
    {"cuda", CAN_MATMUL_FP4, ALL_FLOATS, VERSION(1, 30)},
    {"cuda", CAN_MATMUL_FP8, ALL_FLOATS, VERSION(1, 30)},
    {"cuda", CAN_GATHER_QUANTIZED, ALL_FLOATS, VERSION(1, 30)},

    /* Ran: garbage, an error and garbage; and with a window, which has no kernel, a crash. */
    {"cpu onnx-standard", CAN_ATTENTION_FLAT_GROUPS, IN_F16, VERSION(1, 25)},
    {"cpu onnx-standard", CAN_ATTENTION_RAW_SCORES, IN_F16, VERSION(1, 27)},
    {"cuda", CAN_ATTENTION_ODD_HEADS, IN_F16 | IN_BF16, NEVER},
    {"cuda", CAN_ATTENTION_WINDOW, ALL_FLOATS, NEVER},

    /* Read in the runtime's issue 28738: it ignored the attributes, in silence. */
    {"cuda", CAN_MOE_ANY_SWIGLU, ALL_FLOATS, VERSION(1, 27)},
    /* Ran: it throws. */
    {"cpu", CAN_MOE_ANY_LAYOUT, ALL_FLOATS, NEVER},
    /* Ran: errors, but garbage for mxfp4 of other sizes and for an odd count of blocks. */
    {"cuda", CAN_MOE_ANY_SIZE, ALL_FLOATS, NEVER},
    {"cuda", CAN_QMOE_ANY_SIZE, ALL_FLOATS, NEVER},
    {"cuda", CAN_QMOE_SMALL_BLOCKS, ALL_FLOATS, NEVER},
    {"cuda", CAN_QMOE_ODD_BLOCKS, ALL_FLOATS, NEVER},
    /* Ran: garbage on 1.28 and 1.30. */
    {"cuda", CAN_MOE_FLOAT, IN_BF16, VERSION(1, 32)},
    /* Read: there are no such kernels, and cuda had only a layout of its own. */
    {"dml webgpu", CAN_MOE_FLOAT, ALL_FLOATS, NEVER},
    {"dml webgpu", CAN_QMOE_ZERO_POINTS, ALL_FLOATS, NEVER},
    {"cuda", CAN_QMOE_PLAIN_LAYOUT, ALL_FLOATS, VERSION(1, 28)},

    /* Ran: keys of no tokens are refused. For cuda, this is the first release that was run. */
    {"cpu cuda webgpu", CAN_GQA_SHARED_CACHE, ALL_FLOATS, VERSION(1, 27)},
    /* Ran: every call after a padded prompt is wrong (pull requests 29002 and 29247). */
    {"webgpu", CAN_GQA_PADDING, ALL_FLOATS, VERSION(1, 28)},
    /* Ran: it is refused in the first call. */
    {"webgpu", CAN_GQA_PACKED_NORMS, ALL_FLOATS, NEVER},
    /* Read: the kernels throw, the first on 1.24. Ran: it is right on 1.27. */
    {"cuda", CAN_GQA_WIDE_HEADS, ALL_FLOATS, VERSION(1, 27)},
    {"cuda", CAN_FP8_WIDE_HEADS, ALL_FLOATS, NEVER},
    /* Read: sinks are ignored, and an fp8 cache throws, before compute capability 8.0. */
    {"cuda", CAN_GQA_ANY_GPU, ALL_FLOATS, NEVER},
    /* Read: the operator never reads the past. */
    {"dml", CAN_GQA_GROWING_CACHE, ALL_FLOATS, NEVER},

    /* Ran: it is refused in the first call. */
    {"webgpu", CAN_MS_GELU, IN_F16, VERSION(1, 27)},
    /* Ran: the kernel takes elements in pairs, and leaves the last of an odd number. */
    {"cuda", CAN_TANH_GELU_ODD_WIDTH, IN_F16, NEVER},
    /* Ran: the CPU's kernel throws, and the others fall back on it. */
    {"cpu dml webgpu openvino qnn onnx-standard", CAN_SCATTER_REDUCE, IN_F16 | IN_BF16, NEVER},
    /* Ran: wrong sums on 1.27, and right ones on 1.32. */
    {"cuda", CAN_SCATTER_REDUCE, IN_BF16, VERSION(1, 32)},
    /* Ran: it throws. */
    {"cuda", CAN_SCATTER_ND_REDUCE, IN_BF16, NEVER},
    {"openvino", CAN_SCATTER_ND_REDUCE, ALL_FLOATS, NEVER},
    /* Ran on 1.27: a buffer with views on two streams is reused too early (pull request 32466). */
    {"cuda", CAN_SHAPE_VIEWS, ALL_FLOATS, NEVER},
    /* Not known: these compile the graph, and may refuse such a node or optimize it away. */
    {"dml trt-rtx mlx openvino qnn", CAN_COMPUTED_SHAPES, ALL_FLOATS, NEVER},
    /* Ran: the inputs after one that nothing reads are shifted by one, in silence. */
    {"openvino", CAN_UNREAD_INPUTS, ALL_FLOATS, NEVER},
};

/* What runs, but is not worth making from a release on. docs/benchmarks.md has the measurements. */
static const Row costs[] = {
    /* Ran: the runtime expands these again, or casts around them. */
    {"cpu", CAN_GELU, IN_F16, ALWAYS},
    {"cpu", CAN_MS_GELU, IN_F16, ALWAYS},
    /* Ran: slower than the Add and the norm. */
    {"cpu", CAN_SKIP_NORM, ALL_FLOATS, VERSION(1, 30)},
    /* Read: mobius does not make them. */
    {"dml qnn", CAN_GELU, FLOATS, ALWAYS},
    {"qnn", CAN_LAYER_NORM, FLOATS, ALWAYS},
    {"qnn", CAN_RMS_NORM, FLOATS, ALWAYS},
};

static void add_kernels(Provider *provider)
{
    for (size_t i = 0; i < COUNT(operators); i++) {
        Schemas history = schemas_of(operators[i].domain, operators[i].name);
        for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
            if (dtype_is_float(dtype))
                provider->since[operators[i].capability][dtype] = kernel_since(
                    provider->registry, history, operators[i].opset, operators[i].variable, dtype);
    }
}

Table builtin_table(Arena *arena)
{
    Table table = {.arena = arena};
    for (const Provider *each = providers; each < providers + COUNT(providers); each++) {
        Provider *provider = add_provider(&table, each->name);
        provider->registry = each->registry;
        provider->is_onnx_standard = each->is_onnx_standard;
        provider->largest_tensor = each->largest_tensor;
        if (provider->registry && !provider->is_onnx_standard)
            add_kernels(provider);
    }
    apply_rows(&table, grants, COUNT(grants), GRANT);
    apply_rows(&table, limits, COUNT(limits), LIMIT);
    apply_rows(&table, costs, COUNT(costs), COST);
    return table;
}
