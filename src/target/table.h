/* What each execution provider can run, by runtime version and element type. Passes ask this table,
 * and never test a provider's name. */
#pragma once

#include "base/error.h"
#include "target/kernels.h"

/* X(enumerator, name in --ep-file, words in messages). Operators and their features: a provider has
 * none of these unless the table says so. */
/* clang-format off */
#define CAPABILITIES(X)                                                                            \
    X(GQA, "gqa", "GroupQueryAttention")                                                           \
    X(GQA_PACKED, "packed-qkv", "packed QKV")                                                      \
    X(GQA_ROTARY, "gqa-rotary", "RoPE inside GroupQueryAttention")                                 \
    X(GQA_WINDOW, "gqa-window", "a sliding window in GroupQueryAttention")                         \
    X(GQA_SOFTCAP, "gqa-softcap", "a softcap in GroupQueryAttention")                              \
    X(GQA_SINK, "gqa-sink", "attention sinks in GroupQueryAttention")                              \
    X(GQA_NORMS, "gqa-qk-norm", "query and key norms inside GroupQueryAttention")                  \
    X(TRANSPOSED_MATMUL, "transposed-matmul", "FusedMatMul on [out, in] weights")                  \
    X(LAYER_NORM, "layer-norm", "LayerNormalization")                                              \
    X(RMS_NORM, "rms-norm", "RMSNormalization")                                                    \
    X(EARLY_NORMS, "early-norms", "norm operators below their own opset")                   \
    X(SKIP_NORM, "skip-norm", "Skip[Simplified]LayerNormalization")                                \
    X(GELU, "gelu", "Gelu")                                                                        \
    X(MS_GELU, "ms-gelu", "com.microsoft Gelu, FastGelu and QuickGelu")                            \
    X(MATMUL, "matmul", "MatMul")                                                                  \
    X(ATTENTION, "attention", "the Attention operator")                                            \
    X(ROTARY, "rotary", "the RotaryEmbedding operator")                                            \
    X(TENSOR_SCATTER, "tensor-scatter", "TensorScatter")                                           \
    X(FUSED_MATMUL, "fused-matmul", "FusedMatMul")                                                 \
    X(MATMUL_NBITS, "matmul-nbits", "MatMulNBits")                                                 \
    X(NBITS_INT8, "nbits-int8", "MatMulNBits on activations quantized to int8")                    \
    X(NBITS_FPA_INTB, "nbits-fpa-intb", "the opt-in fpA_intB kernels of MatMulNBits") \
    X(MATMUL_FP4, "matmul-fp4", "MatMulBlockQuantizedFp4Weight")                                   \
    X(MATMUL_FP8, "matmul-fp8", "MatMulBlockQuantizedFp8Weight")                                   \
    X(GATHER_QUANTIZED, "gather-quantized", "GatherBlockQuantized")                                \
    X(DEQUANTIZE, "dequantize", "DequantizeLinear in blocks")                                      \
    X(MHA, "mha", "a fast MultiHeadAttention")                                                          \
    X(MHA_PACKED, "mha-packed-qkv", "packed QKV in MultiHeadAttention")                            \
    X(MOE, "moe", "a fast MoE")                                                                    \
    X(QMOE, "qmoe", "a fast QMoE")                                                                 \
    X(QMOE_MXFP4, "qmoe-mxfp4", "mxfp4 weights in QMoE")                                           \
    X(QMOE_SYMMETRIC_GEMV, "qmoe-symmetric-gemv", "a faster QMoE for weights without zero points") \
    X(MOE_GEGLU, "moe-geglu", "GeGLU experts in MoE")                                              \
    X(MOE_RELU2, "moe-relu2", "squared ReLU experts in MoE")                                       \
    X(MOE_STABLE_TIES, "moe-stable-ties", "a MoE that breaks ties as TopK does")                   \
    X(CAUSAL_CONV, "causal-conv", "CausalConvWithState")                                           \
    X(LINEAR_ATTENTION, "linear-attention", "LinearAttention")                                     \
    X(GATED_NORM, "gated-norm", "GatedRMSNorm")                                                    \
    X(FP8_CACHE, "fp8-kv-cache", "an fp8 KV cache in GroupQueryAttention")                         \
    X(GQA_COMPUTED_TOTAL, "gqa-computed-total", "a computed total_sequence_length")                \
    X(GRAPH_CAPTURE, "graph-capture", "capturing a call as a graph, to replay it")                 \
    X(MS_QUANTIZERS, "ms-quantizers", "com.microsoft QuantizeLinear and DequantizeLinear")         \
    X(MS_OTHER, "ms-other", "other com.microsoft operators")                                       \
    X(DECODE_ATTENTION, "decode-attention", "DecodeAttention (librewrite_ops)")                 \
    X(SPLIT_K, "split-k", "QuantizedMatMul (librewrite_ops)")                                   \
    X(ROUTER, "bf16x3-router", "RouterMatMul (librewrite_ops)")

/* Special cases of operators, in which some kernel is known to fail. Every provider has these
 * unless the table says that it does not. */
#define USUAL_CAPABILITIES(X)                                                                      \
    X(GQA_GROWING_CACHE, "gqa-growing-cache", "a growing KV cache in GroupQueryAttention")         \
    X(GQA_PADDING, "gqa-padding", "padded batches in GroupQueryAttention")                         \
    X(GQA_WIDE_HEADS, "gqa-wide-heads", "head sizes above 256 in GroupQueryAttention")             \
    X(GQA_SHARED_CACHE, "gqa-shared-cache", "a GroupQueryAttention on another layer's KV cache")   \
    X(GQA_PACKED_NORMS, "gqa-packed-qk-norm", "query and key norms with packed QKV")               \
    X(GQA_ANY_GPU, "gqa-any-gpu", "sinks and an fp8 KV cache on every GPU")                        \
    X(FP8_WIDE_HEADS, "fp8-wide-heads", "an fp8 KV cache with head sizes above 256")               \
    X(ATTENTION_FLAT_GROUPS, "attention-flat-groups", "a grouped Attention of rank 3 with no past")\
    X(ATTENTION_RAW_SCORES, "attention-raw-scores", "an Attention that gives unmasked scores")     \
    X(ATTENTION_ODD_HEADS, "attention-odd-heads", "an Attention with heads of unusual sizes")      \
    X(ATTENTION_WINDOW, "attention-window", "a sliding window in Attention")                       \
    X(TANH_GELU_ODD_WIDTH, "tanh-gelu-odd-width", "Gelu with tanh on a width that may be odd")     \
    X(NORM_LARGE_MEAN, "norm-large-mean", "LayerNormalization with a large mean")                  \
    X(SKIP_NORM_LARGE_MEAN, "skip-norm-large-mean", "SkipLayerNormalization with a large mean")    \
    X(RMS_NORM_OF_HEADS, "rms-norm-rank-4", "RMSNormalization of rank 4")                          \
    X(NBITS_PADDED_ROWS, "nbits-padded-rows", "MatMulNBits with a partial or odd last block")      \
    X(NBITS_LARGE_BLOCKS, "nbits-large-blocks", "MatMulNBits with blocks above 128")               \
    X(NBITS_ACCURACY, "nbits-accuracy-4", "a correct MatMulNBits with accuracy_level=4")           \
    X(NBITS_OUTER_SCALES, "nbits-outer-scales", "accuracy_level=4 with an outer graph's scales")   \
    X(NBITS_COMPUTED_SCALES, "nbits-computed-scales", "accuracy_level=4 with computed scales")     \
    X(GATHER_ODD_BLOCKS, "gather-odd-blocks", "GatherBlockQuantized with an odd block count")      \
    X(MOE_ANY_SWIGLU, "moe-any-swiglu", "experts with other SwiGLU constants than gpt-oss")        \
    X(MOE_ANY_LAYOUT, "moe-any-layout", "experts whose gate and up are not interleaved")           \
    X(MOE_FLOAT, "moe-float", "a MoE with float weights")                                          \
    X(MOE_ANY_SIZE, "moe-any-size", "experts with a size below 16 or no multiple of 8")            \
    X(QMOE_ANY_SIZE, "qmoe-any-size", "QMoE with a size that is no multiple of 64")                \
    X(QMOE_SMALL_BLOCKS, "qmoe-small-blocks", "QMoE with blocks of 16")                            \
    X(QMOE_ZERO_POINTS, "qmoe-zero-points", "QMoE with zero points")                               \
    X(QMOE_ODD_BLOCKS, "qmoe-odd-blocks", "QMoE with zero points and an odd block count")          \
    X(QMOE_PLAIN_LAYOUT, "qmoe-plain-layout", "QMoE with weights that are not prepacked")          \
    X(SCATTER_REDUCE, "scatter-reduction", "a scatter with a reduction")                           \
    X(SCATTER_ND_REDUCE, "scatter-nd-reduction", "a ScatterND with a reduction")                   \
    X(SHAPE_VIEWS, "shape-views", "a Squeeze that shares the buffer of a Shape")                   \
    X(COMPUTED_SHAPES, "computed-shapes", "an error from a Reshape to a shape that values decide") \
    X(UNREAD_INPUTS, "unread-inputs", "graph inputs that nothing reads")

#define ENUMERATOR(enumerator, name, meaning) CAN_##enumerator,
typedef enum Capability {
    CAPABILITIES(ENUMERATOR) USUAL_CAPABILITIES(ENUMERATOR) CAPABILITY_COUNT,
    FIRST_USUAL_CAPABILITY = CAN_GQA_GROWING_CACHE,
    NO_CAPABILITY = CAPABILITY_COUNT,
} Capability;
#undef ENUMERATOR
/* clang-format on */

const char *capability_name(Capability capability);
const char *capability_meaning(Capability capability);

typedef struct Provider {
    const char *name;
    Registry registry;
    /* The first release that has a capability for a type, or NEVER. */
    Version since[CAPABILITY_COUNT][DTYPE_COUNT];
    /* The first release in which a fusion that makes it gains nothing, or NEVER. */
    Version slow_from[CAPABILITY_COUNT][DTYPE_COUNT];
    bool is_overridden[CAPABILITY_COUNT]; /* by --ep-file */
    bool is_onnx_standard;   /* it stands for the standard; its registry only dates what it has */
    uint64_t largest_tensor; /* in bytes; 0 for no limit */
} Provider;

typedef struct Table {
    Arena *arena;
    VEC(Provider *) providers;
} Table;

Table builtin_table(Arena *arena);
Provider *find_provider(const Table *table, const char *name);
/* A new provider has only the usual capabilities. */
Provider *add_provider(Table *table, const char *name);
Provider *find_or_add_provider(Table *table, const char *name);

/* The first release with the capability for a type, or for any type if that is NO_DTYPE. */
Version provider_since(const Provider *provider, Capability capability, Dtype dtype);
/* "f16, bf16": the types that have the capability by a release. */
const char *provider_types(Arena *arena, const Provider *provider, Capability capability,
                           Version version);

/* What the result is to run on: one provider, in one release of ONNX Runtime. */
typedef struct Target {
    const Table *table;
    const Provider *provider;
    Version version;
} Target;

static inline bool target_can(const Target *target, Capability capability, Dtype dtype)
{
    return dtype && provider_since(target->provider, capability, dtype) <= target->version;
}

/* Whether a fusion that makes it is no slower than what it replaces. */
static inline bool target_gains(const Target *target, Capability capability, Dtype dtype)
{
    return target_can(target, capability, dtype) &&
           target->version < target->provider->slow_from[capability][dtype];
}
