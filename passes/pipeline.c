#include "passes/passes.h"

#include "base/text.h"

/* A pass that runs in one place. See Pass for the rest of its row. */
#define ONCE(function, ...)                                                                        \
    {                                                                                              \
        &(const Pass){__VA_ARGS__}, function                                                       \
    }

/* clang-format off */
static const Pass
    CLEAN_UP = {"clean-up", "changes", "removes no-ops, dead and repeated nodes; folds constants and shape arithmetic", 7},
    GQA = {"gqa", "layers", "fuses attention, its cache and its rotation into GroupQueryAttention", 12},
    SKIP_NORM = {"skip-norm", "norms", "fuses a residual Add with the norm after it", 7},
    DTYPE = {"dtype", "nodes", "converts weights, activations and the cache (--dtype)", 6, .option = "--dtype"},
    QUANTIZE = {"quantize", "weights", "quantizes the projections' weights in blocks (--quantize)", 7, .option = "--quantize"},
    ROUTER = {"bf16x3-router", "routers", "runs f32 expert routers on the bf16 matrix units, as accurately", 11, true, CAN_ROUTER},
    LOWER = {"lower", "nodes", "spells out the operators that the target lacks", 7},
    TRANSPOSED_MATMUL = {"transposed-matmul", "products", "keeps weights as [out, in], under FusedMatMul", 7, true, CAN_TRANSPOSED_MATMUL},
    SHARE_WEIGHTS = {"share-weights", "weights", "stores equal weights once", 1};

static const Stage stages[] = {
    {&DTYPE, prepare_dtype},
    {&QUANTIZE, expose_weights},
    {&CLEAN_UP, clean_up},
    {&QUANTIZE, mark_excluded_weights},
    {&ROUTER, respell_routers},
    {&DTYPE, convert_dtype},
    {&CLEAN_UP, clean_up},
    {&LOWER, prepare_lowering},
    ONCE(unflatten_gemms, "unflatten-gemm", "products", "turns a decoder's Reshape, Gemm, Reshape into MatMul", 7),
    ONCE(fuse_layer_norms, "layer-norm", "norms", "fuses layer normalization", 7),
    ONCE(fuse_rms_norms, "rms-norm", "norms", "fuses RMS normalization", 7),
    ONCE(fuse_gelus, "gelu", "activations", "fuses Gelu, exact or with tanh", 7),
    ONCE(fuse_silus, "silu", "activations", "fuses x * sigmoid(a * x)", 7),
    {&GQA, fuse_gqa},
    {&CLEAN_UP, clean_up},
    {&SKIP_NORM, fuse_skip_norms},
    ONCE(fuse_qk_norms, "qk-norm", "layers", "moves query and key norms into GroupQueryAttention", 7),
    ONCE(pack_qkv, "pack-qkv", "layers", "makes one projection of those for queries, keys and values", 11),
    {&GQA, support_left_padding},
    {&SKIP_NORM, retry_skip_norms},
    ONCE(make_cache_static, "static-cache", "layers", "gives the cache a fixed length, to be updated in place", 12, true, CAN_MATMUL),
    ONCE(quantize_kv_cache, "fp8-kv-cache", "layers", "stores the cache as fp8", 12, true, CAN_FP8_CACHE),
    ONCE(keep_last_token_logits, "last-token-logits", "heads", "runs the head on each row's last real token only", 12, true, CAN_MATMUL),
    {&QUANTIZE, quantize_weights},
    ONCE(use_split_k, "split-k", "products", "sends quantized projections to our own kernels", 11, true, CAN_SPLIT_K),
    {&ROUTER, use_bf16x3_router},
    {&LOWER, lower},
    {&TRANSPOSED_MATMUL, transpose_matmuls},
    {&SHARE_WEIGHTS, share_weights},
    {&CLEAN_UP, clean_up},
    ONCE(fold_initializers, "fold-initializers", "nodes", "folds Transpose and Concat of weights", 4),
    {&TRANSPOSED_MATMUL, transpose_folded_matmuls},
    {&LOWER, keep_inputs_read},
    {&CLEAN_UP, clean_up},
    {&SHARE_WEIGHTS, share_weights},
    {&GQA, declare_gqa_value_ranks},
};
/* clang-format on */

Stages pipeline(void)
{
    return (Stages){.at = stages, .count = COUNT(stages)};
}

const Pass *find_pass(const char *name)
{
    EACH (stage, pipeline())
        if (equals(stage->pass->name, name))
            return stage->pass;
    return NULL;
}

Strings pass_names(Arena *arena, bool features_only)
{
    Strings names = {0};
    EACH (stage, pipeline())
        if ((stage->pass->is_feature || !features_only) && !is_among(names, stage->pass->name))
            PUSH(arena, &names, stage->pass->name);
    return names;
}
