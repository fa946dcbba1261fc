#include "passes.h"

#include "base/text.h"

/* clang-format off */
static const Pass
    CLEAN_UP = {"clean-up", "changes", "removes no-ops, dead and repeated nodes; folds constants and shape arithmetic", 7},
    DTYPE = {"dtype", "nodes", "converts weights, activations and the cache (--dtype)", 11, .option = "--dtype"},
    UNFLATTEN_GEMM = {"unflatten-gemm", "products", "turns a decoder's Reshape, Gemm, Reshape into MatMul", 7},
    LAYER_NORM = {"layer-norm", "norms", "fuses layer normalization", 7},
    RMS_NORM = {"rms-norm", "norms", "fuses RMS normalization", 7},
    GELU = {"gelu", "activations", "fuses Gelu, exact or with tanh", 7},
    SILU = {"silu", "activations", "fuses x * sigmoid(a * x)", 7},
    GQA = {"gqa", "layers", "fuses attention, its cache and its rotation into GroupQueryAttention", 12},
    SKIP_NORM = {"skip-norm", "norms", "fuses a residual Add with the norm after it", 7},
    QK_NORM = {"qk-norm", "layers", "moves query and key norms into GroupQueryAttention", 7},
    PACK_QKV = {"pack-qkv", "layers", "makes one projection of those for queries, keys and values", 11},
    LAST_TOKEN_LOGITS = {"last-token-logits", "heads", "runs the head on each row's last real token only", 12, true, CAN_MATMUL},
    STATIC_CACHE = {"static-cache", "layers", "gives the cache a fixed length, to be updated in place", 12, true, CAN_MATMUL},
    FP8_KV_CACHE = {"fp8-kv-cache", "layers", "stores the cache as fp8", 12, true, CAN_FP8_CACHE},
    QUANTIZE = {"quantize", "weights", "quantizes the projections' weights in blocks (--quantize)", 11, .option = "--quantize"},
    SPLIT_K = {"split-k", "products", "sends quantized projections to our own kernels", 11, true, CAN_SPLIT_K},
    ROUTER = {"bf16x3-router", "routers", "runs f32 expert routers on the bf16 matrix units, as accurately", 11, true, CAN_ROUTER},
    LOWER = {"lower", "nodes", "spells out the operators that the target lacks", 11},
    TRANSPOSED_MATMUL = {"transposed-matmul", "products", "keeps weights as [out, in], under FusedMatMul", 7, true, CAN_TRANSPOSED_MATMUL},
    SHARE_WEIGHTS = {"share-weights", "weights", "stores equal weights once", 1},
    FOLD_INITIALIZERS = {"fold-initializers", "nodes", "folds Transpose and Concat of weights", 4};

static const Stage stages[] = {
    {&CLEAN_UP, clean_up},
    {&QUANTIZE, mark_excluded_weights},
    {&ROUTER, respell_routers},
    {&DTYPE, convert_dtype},
    {&CLEAN_UP, clean_up},
    {&LOWER, prepare_lowering},
    {&UNFLATTEN_GEMM, unflatten_gemms},
    {&LAYER_NORM, fuse_layer_norms},
    {&RMS_NORM, fuse_rms_norms},
    {&GELU, fuse_gelus},
    {&SILU, fuse_silus},
    {&GQA, fuse_attention},
    {&CLEAN_UP, clean_up},
    {&SKIP_NORM, fuse_skip_norms},
    {&QK_NORM, fuse_qk_norms},
    {&PACK_QKV, pack_qkv},
    {&GQA, move_padding},
    {&STATIC_CACHE, fix_cache_length},
    {&FP8_KV_CACHE, quantize_cache},
    {&LAST_TOKEN_LOGITS, keep_last_token},
    {&QUANTIZE, quantize_weights},
    {&SPLIT_K, take_quantized_products},
    {&ROUTER, take_routers},
    {&LOWER, lower},
    {&TRANSPOSED_MATMUL, transpose_matmuls},
    {&SHARE_WEIGHTS, share_weights},
    {&CLEAN_UP, clean_up},
    {&FOLD_INITIALIZERS, fold_initializers},
    {&CLEAN_UP, clean_up},
    {&SHARE_WEIGHTS, share_weights},
    {&GQA, declare_attention_values},
};
/* clang-format on */

Stages pipeline(void)
{
    return (Stages){stages, COUNT(stages)};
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
