/* Every pass, and the order of their stages. A new pass needs a definition in the first table and a
 * row in the second, under a comment that says why it stands there. */
#include "passes/passes.h"

#include "base/text.h"
#include "engine/expose.h"
#include "survey/interface.h"

/* clang-format off */
static const Pass CLEAN_UP = {
    .name = "clean-up", .unit = "changes", .min_opset = 7,
    .outcome = "removed {count}", .shows_net_nodes = true,
    .summary = "removes no-ops, dead nodes and duplicates; folds constants and shape arithmetic"};
static const Pass INLINE = {
    .name = "inline", .unit = "subgraphs", .min_opset = 7,
    .outcome = "moved {count} into the main graph",
    .summary = "inlines a transformer's local functions, and takes a merged decoder out of its If"};
static const Pass DTYPE = {
    .name = "dtype", .unit = "nodes", .min_opset = 6, .option = "--dtype",
    .outcome = "converted {count} to {dtype}",
    .summary = "converts weights, activations and the KV cache (--dtype)"};
static const Pass QUANTIZE = {
    .name = "quantize", .unit = "weights", .min_opset = 7, .option = "--quantize",
    .outcome = "quantized {count} to {format}",
    .summary = "quantizes the weights of MatMuls in blocks (--quantize)"};
static const Pass UNFLATTEN_GEMM = {
    .name = "unflatten-gemm", .unit = "Gemms", .min_opset = 7,
    .outcome = "replaced {count} with MatMul",
    .summary = "replaces a decoder's Reshape, Gemm, Reshape with MatMul"};
static const Pass LAYER_NORM = {
    .name = "layer-norm", .unit = "norms", .min_opset = 7,
    .outcome = "fused {count}",
    .summary = "fuses layer normalization"};
static const Pass RMS_NORM = {
    .name = "rms-norm", .unit = "norms", .min_opset = 7,
    .outcome = "fused {count}",
    .summary = "fuses RMS normalization"};
static const Pass GELU = {
    .name = "gelu", .unit = "activations", .min_opset = 7,
    .outcome = "fused {count}",
    .summary = "fuses Gelu, exact or with tanh"};
static const Pass SILU = {
    .name = "silu", .unit = "activations", .min_opset = 7,
    .outcome = "fused {count}",
    .summary = "fuses x * sigmoid(a * x)"};
static const Pass GQA = {
    .name = "gqa", .unit = "layers", .min_opset = 12,
    .outcome = "fused attention in {count}",
    .summary = "fuses attention, RoPE and the KV cache update into GroupQueryAttention"};
static const Pass MHA = {
    .name = "mha", .unit = "layers", .min_opset = 12,
    .outcome = "fused attention in {count}",
    .summary = "fuses any other attention into MultiHeadAttention"};
static const Pass BIAS_TABLES = {
    .name = "bias-tables", .unit = "chains", .min_opset = 12,
    .outcome = "replaced {count} of arithmetic with a lookup",
    .summary = "looks up the masks and position buckets of MultiHeadAttention in a table"};
static const Pass SKIP_NORM = {
    .name = "skip-norm", .unit = "norms", .min_opset = 7,
    .outcome = "fused the residual Add into {count}",
    .summary = "fuses a residual Add with the norm after it"};
static const Pass QK_NORM = {
    .name = "qk-norm", .unit = "layers", .min_opset = 7,
    .outcome = "moved the Q and K norms into GroupQueryAttention in {count}",
    .summary = "moves query and key norms into GroupQueryAttention"};
static const Pass PACK_QKV = {
    .name = "pack-qkv", .unit = "layers", .min_opset = 11,
    .outcome = "merged the Q, K and V MatMuls in {count}",
    .summary = "merges the Q, K and V MatMuls into one"};
static const Pass MOE = {
    .name = "moe", .unit = "MoE layers", .min_opset = 11,
    .outcome = "fused {count}",
    .summary = "fuses a mixture's experts into MoE"};
static const Pass CAUSAL_CONV = {
    .name = "causal-conv", .unit = "convolutions", .min_opset = 11,
    .outcome = "fused {count}",
    .summary = "fuses a short convolution and its state into CausalConvWithState"};
static const Pass LINEAR_ATTENTION = {
    .name = "linear-attention", .unit = "delta nets", .min_opset = 11,
    .outcome = "fused {count}",
    .summary = "fuses a gated delta net's step into LinearAttention"};
static const Pass GATED_NORM = {
    .name = "gated-norm", .unit = "norms", .min_opset = 11,
    .outcome = "fused a gate into {count}",
    .summary = "fuses an RMS norm and its SiLU gate into GatedRMSNorm"};
static const Pass STATIC_CACHE = {
    .name = "static-cache", .unit = "layers", .min_opset = 12,
    .is_feature = true, .needs = CAN_MATMUL, .builds_on = &GQA,
    .outcome = "gave the KV cache a fixed length in {count}",
    .summary = "gives the KV cache a fixed length, so that it can be updated in place"};
static const Pass FP8_KV_CACHE = {
    .name = "fp8-kv-cache", .unit = "layers", .min_opset = 12,
    .is_feature = true, .needs = CAN_FP8_CACHE,
    .outcome = "converted the KV cache to fp8 in {count}",
    .summary = "stores the KV cache as fp8"};
static const Pass LAST_TOKEN_LOGITS = {
    .name = "last-token-logits", .unit = "outputs", .min_opset = 12,
    .is_feature = true, .needs = CAN_MATMUL,
    .outcome = "reduced {count} to the last token's logits",
    .summary = "computes logits for each sequence's last token only"};
static const Pass GUARD = {
    .name = "guard", .unit = "checks", .min_opset = 12,
    .outcome = "added {count} of each call's inputs",
    .summary = "makes a fused model refuse the calls that it would get wrong"};
static const Pass SPLIT_K = {
    .name = "split-k", .unit = "MatMuls", .min_opset = 11,
    .is_feature = true, .needs = CAN_SPLIT_K,
    .outcome = "moved {count} to the kernels of librewrite_ops",
    .summary = "runs quantized MatMuls on the kernels of librewrite_ops"};
static const Pass ROUTER = {
    .name = "bf16x3-router", .unit = "MoE routers", .min_opset = 11,
    .is_feature = true, .needs = CAN_ROUTER,
    .outcome = "moved {count} to the kernel of librewrite_ops",
    .summary = "runs f32 MoE routers on bf16 tensor cores, with f32 accuracy"};
static const Pass KERNEL_FUSION = {
    .name = KERNEL_FUSION_NAME, .unit = "operations", .min_opset = 11,
    .outcome = "moved {count} into the kernels of librewrite_ops",
    .summary = "moves norms, gates, residual Adds and attention into the kernels of split-k"};
static const Pass LOWER = {
    .name = "lower", .unit = "nodes", .min_opset = 7,
    .outcome = "replaced {count} that {ep} cannot run",
    .summary = "replaces the operators that the target lacks with simpler ones"};
static const Pass TRANSPOSED_MATMUL = {
    .name = "transposed-matmul", .unit = "MatMuls", .min_opset = 7,
    .is_feature = true, .needs = CAN_TRANSPOSED_MATMUL,
    .outcome = "switched {count} to [out, in] weights",
    .summary = "keeps weights as [out, in], and multiplies with FusedMatMul"};
static const Pass SHARE_WEIGHTS = {
    .name = "share-weights", .unit = "duplicate weights", .min_opset = 1,
    .outcome = "removed {count}",
    .summary = "stores equal weights once"};
static const Pass FOLD_INITIALIZERS = {
    .name = "fold-initializers", .unit = "nodes", .min_opset = 4,
    .outcome = "folded {count} into weights",
    .summary = "precomputes the Transposes and Concats of weights"};
/* clang-format on */

static bool settle_interface(Rewriter *rw)
{
    find_interface(rw->model);
    return true;
}

static const Stage stages[] = {
    /* ---- 1. Prepare: one spelling, and the types and opset that the result will have ---- */

    /* --dtype-exclude names nodes of the input, so it is resolved before any is renamed. */
    {.pass = &DTYPE, .run = prepare_dtype},
    /* Weights inside local functions must be in the open before anything looks for them. */
    {.pass = &INLINE, .run = inline_functions},
    {.pass = &QUANTIZE, .run = expose_weights},
    /* Every later stage expects constants folded and no-ops gone. */
    {.pass = &CLEAN_UP, .run = clean_up},
    /* No-ops may have hidden an input's role, or a KV cache. */
    {.run = settle_interface},
    /* Compares two branches, which must be free of no-ops, by the roles of the inputs. */
    {.pass = &INLINE, .run = reduce_merged_decoder},
    /* Leaves an earlier result as the stage above leaves a merged decoder. */
    {.pass = &INLINE, .run = expose_first_past},
    /* Weights are now next to their MatMuls, and have not been packed or renamed yet. */
    {.pass = &QUANTIZE, .run = assign_encodings},
    /* A router becomes a plain f32 MatMul, which dtype then recognises and leaves in f32. */
    {.pass = &ROUTER, .run = respell_routers},
    /* Only its type tells that a QMoE was not prepacked for CUDA. */
    {.pass = &LOWER, .run = mark_plain_experts},
    /* Whether a fusion is allowed depends on the type, so types change before all fusions. */
    {.pass = &DTYPE, .run = convert_dtype},
    /* Removes the Casts that now do nothing. */
    {.pass = &CLEAN_UP, .run = clean_up},
    /* Lowering may raise the opset, and the opset decides which fused operators exist. */
    {.pass = &LOWER, .run = prepare_lowering},
    /* So may the Casts and function calls that have just gone. From here on
     * the Interface is not looked for again: a pass that changes it says so. */
    {.run = settle_interface},

    /* ---- 2. Fuse ---- */

    /* The other fusions need activations of shape [batch, new, width]. */
    {.pass = &UNFLATTEN_GEMM, .run = unflatten_gemms},
    /* A layer norm contains an RMS norm, so the larger pattern goes first. */
    {.pass = &LAYER_NORM, .run = fuse_layer_norms},
    {.pass = &RMS_NORM, .run = fuse_rms_norms},
    /* Fusions that need only a few neighbouring nodes stand here, in any order. A new one usually
     * does too. */
    {.pass = &GELU, .run = fuse_gelus},
    {.pass = &SILU, .run = fuse_silus},
    /* After the norms, so that it meets a query or key norm as one node. */
    {.pass = &GQA, .run = fuse_gqa},
    /* Takes what GroupQueryAttention, which gains more, cannot. */
    {.pass = &MHA, .run = fuse_mha},
    /* Cancels the Reshapes and Transposes around both. */
    {.pass = &CLEAN_UP, .run = clean_up},
    /* Needs sizes that are lost when a merged decoder comes to ignore its first past. */
    {.pass = &BIAS_TABLES, .run = tabulate_biases},
    /* After gqa, which must see how these carry padding from one token to the next. */
    {.pass = &CAUSAL_CONV, .run = fuse_causal_convolutions},
    {.pass = &LINEAR_ATTENTION, .run = fuse_linear_attentions},
    {.pass = &GATED_NORM, .run = fuse_gated_norms},
    /* After the activations, and before a norm takes the last Add of a sum of experts. */
    {.pass = &MOE, .run = fuse_mixtures},
    /* Needs fused norms, and the shapes that GroupQueryAttention has made known. */
    {.pass = &SKIP_NORM, .run = fuse_skip_norms},
    /* Before packing: only with their norms absorbed do queries and keys come straight from
       MatMuls. */
    {.pass = &QK_NORM, .run = fuse_qk_norms},
    {.pass = &PACK_QKV, .run = pack_qkv},
    /* After all that matches around GroupQueryAttention, as its Gathers would stand in the way. */
    {.pass = &GQA, .run = support_left_padding},
    /* Those Gathers may show that the operands of more residual Adds have one shape. */
    {.pass = &SKIP_NORM, .run = fuse_skip_norms, .look = RETRY_REFUSED},

    /* ---- 3. Deploy: features that change the model's inputs and outputs ---- */

    /* These edit GroupQueryAttention, which must have its final operands. The first is for a cache
     * that was static in the input. */
    {.pass = &GQA, .run = fit_gqa_to_static_cache},
    {.pass = &STATIC_CACHE, .run = make_cache_static},
    {.pass = &FP8_KV_CACHE, .run = quantize_kv_cache},
    /* Which token is the last depends on where padding may be, which is now final. */
    {.pass = &LAST_TOKEN_LOGITS, .run = keep_last_token_logits},
    /* The passes so far needed the KV cache to be a graph input itself. */
    {.pass = &INLINE, .run = ignore_first_past},
    /* Which calls the model accepts, and whether it is meant for graph capture, is final too. */
    {.pass = &GUARD, .run = add_guard},

    /* ---- 4. Quantize, and fit the result to the target ---- */

    /* Experts that no QMoE will take become MatMuls, which can have any format. */
    {.pass = &QUANTIZE, .run = unstack_quantized_experts},
    /* After pack-qkv, so that a packed weight is quantized once and as a whole. */
    {.pass = &QUANTIZE, .run = quantize_weights},
    /* A QMoE that the target lacks becomes quantized MatMuls, which split-k may take. */
    {.pass = &LOWER, .run = lower_quantized_moes},
    /* Our own operators take their nodes before lowering can replace those. */
    {.pass = &SPLIT_K, .run = use_split_k},
    {.pass = &ROUTER, .run = use_bf16x3_router},
    /* No pass before this one knows the fused operators: a model's own were undone as it was read.
     */
    {.pass = &KERNEL_FUSION, .run = fuse_matmul_kernels},
    /* After all that makes an operator which the target may lack. */
    {.pass = &LOWER, .run = lower},

    /* An Attention that the target lacks has just been spelt out. */
    {.pass = &MHA, .run = fuse_mha, .look = TAKE_NEWCOMERS},
    {.pass = &BIAS_TABLES, .run = tabulate_biases, .look = TAKE_NEWCOMERS},

    /* ---- 5. Lay out the weights ---- */

    /* Before folding, which would bake in the very Transposes that this absorbs. */
    {.pass = &TRANSPOSED_MATMUL, .run = transpose_matmuls},
    /* Before folding too, which leaves a weight with several readers alone instead of copying it.
     */
    {.pass = &SHARE_WEIGHTS, .run = share_weights},
    /* Tidies what lowering made, and merges the nodes that now read the same weight. */
    {.pass = &CLEAN_UP, .run = clean_up},
    {.pass = &FOLD_INITIALIZERS, .run = fold_initializers},
    /* Folding makes plain weights of what was none, such as a Concat along the inputs. */
    {.pass = &TRANSPOSED_MATMUL, .run = transpose_matmuls, .look = TAKE_NEWCOMERS},

    /* ---- 6. Finish ---- */

    /* Some providers refuse an input that nothing reads, and only now is it known which those are.
     */
    {.pass = &LOWER, .run = keep_inputs_read},
    /* These two once more, so that a second run of the tool finds nothing to do. */
    {.pass = &CLEAN_UP, .run = clean_up},
    {.pass = &SHARE_WEIGHTS, .run = share_weights},
    /* The advice holds for the whole model, so every MatMulNBits must be there. */
    {.pass = &QUANTIZE, .run = advise_on_kernels},
    /* Last, since a later replacement would lose the value_info that it adds. */
    {.pass = &GQA, .run = declare_gqa_value_ranks},
    /* It only renames an operator, which every stage so far has known by its usual name. */
    {.pass = &KERNEL_FUSION, .run = fuse_attention_kernels},
};

Stages pipeline(void)
{
    return (Stages){.at = stages, .count = COUNT(stages)};
}

const Pass *find_pass(const char *name)
{
    EACH (stage, pipeline())
        if (stage->pass && equals(stage->pass->name, name))
            return stage->pass;
    return NULL;
}

Strings pass_names(Arena *arena, bool features_only)
{
    Strings names = {0};
    EACH (stage, pipeline()) {
        const Pass *pass = stage->pass;
        if (pass && (pass->is_feature || !features_only) && !is_among(names, pass->name))
            PUSH(arena, &names, pass->name);
    }
    return names;
}

bool tidy_model(Model *model, Error *err)
{
    const char *pass = CLEAN_UP.name;
    bool is_changed = false;
    return run_unreported(pipeline(), model, &(Selection){.only = {.at = &pass, .count = 1}},
                          &(Settings){0}, &is_changed, err);
}
