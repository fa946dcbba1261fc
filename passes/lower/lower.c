/* Spells out whatever the capability table says that the target lacks. */
#include "passes/lower/lowerings.h"

#include "base/text.h"
#include "engine/lowerable.h"
#include "engine/opset.h"
#include "engine/retype.h"
#include "ir/classify.h"
#include "ir/inline.h"
#include "model/typing.h"
#include "passes/passes.h"

enum {
    SLICE_OPSET = 11,
    INTEGER_MAX_OPSET = 12,
    BLOCKS_OPSET = 21,
    FP4_OPSET = 23,
};

static bool scatters(const Target *target, Dtype dtype)
{
    return !target_can(target, CAN_GQA, dtype) && target_can(target, CAN_TENSOR_SCATTER, dtype);
}

static Lowering *lowering_for(const Node *node)
{
    static Lowering *const lowerings[LOWERING_KIND_COUNT] = {
        [LOWER_GQA] = lower_gqa,
        [LOWER_ATTENTION] = lower_attention,
        [LOWER_MHA] = lower_mha,
        [LOWER_MS_ATTENTION] = lower_ms_attention,
        [LOWER_EMBED_LAYER_NORM] = lower_embed_layer_norm,
        [LOWER_POSITION_BIAS] = lower_position_bias,
        [LOWER_ROPE] = lower_rope,
        [LOWER_TENSOR_SCATTER] = lower_scatter,
        [LOWER_SKIP_NORM] = lower_skip_norm,
        [LOWER_NORM] = lower_norm,
        [LOWER_ACTIVATION] = lower_activation,
        [LOWER_FUSED_MATMUL] = lower_fused_matmul,
        [LOWER_QUANTIZED_WEIGHT] = lower_quantized,
        [LOWER_MS_QUANTIZER] = lower_quantizer,
        [LOWER_MOE] = lower_moe,
        [LOWER_CAUSAL_CONV] = lower_causal_conv,
        [LOWER_LINEAR_ATTENTION] = lower_linear_attention,
        [LOWER_GATED_NORM] = lower_gated_norm,
        [LOWER_OWN_OPERATOR] = lower_own_operator,
    };
    return lowerings[lowering_kind(node)];
}

/* An attribute that a later release added, and that only spells out its default. */
static bool drop_later_defaults(Rewriter *rw)
{
    Node *node = rw->root;
    const Schema *known = schema_in_force(schemas_of(node->domain, node->type), opset_for(node),
                                          MIN(rw->settings->keeps_up_to, newest_release()));
    EACH (attr, node->attrs) {
        if (known && node->schema && !attr_schema(known, attr->name) &&
            is_default(node->schema, attr)) {
            remove_attr(node, attr->name);
            return true;
        }
    }
    return false;
}

/* accuracy_level only allows a faster kernel, so a node that the target gets wrong can do without.
 */
static bool drop_accuracy_level(Rewriter *rw)
{
    if (rw->root->op != OP_MatMulNBits)
        return false;
    NbitsForm form = nbits_form(rw->root), exact = form;
    exact.rounds_activations = false;
    if (target_has_all(&rw->settings->target, nbits_needs(form)) ||
        !target_has_all(&rw->settings->target, nbits_needs(exact)))
        return false;
    remove_attr(rw->root, "accuracy_level");
    return true;
}

static const char *apply_lowering(Rewriter *rw, Dtype dtype)
{
    const Node *node = rw->root;
    if (node->opacity)
        return node->opacity;
    if (!is_lowerable(node))
        return "rewrite cannot express it in other operators";
    bool is_of_any_type = node->op == OP_TensorScatter || node->op == OP_QuantizedGather ||
                          node->op == OP_EmbedLayerNormalization;
    if (!dtype && !is_of_any_type)
        return "its type is not known";
    if (!dtype_is_float(dtype) && !is_of_any_type)
        return "its type is not a float type";
    return lowering_for(node)(rw);
}

/* What only the schema or the kernels hold against a node is left for the final check to report. */
static bool lower_node(Rewriter *rw, Verdict verdict, size_t *lowered)
{
    const Node *node = rw->root;
    const Target *target = &rw->settings->target;
    bool is_required = verdict.lacking != NO_CAPABILITY && verdict.lacking != CAN_MATMUL &&
                       provider_since(target->provider, verdict.lacking, verdict.dtype) >
                           rw->settings->keeps_up_to;
    if (drop_later_defaults(rw) || drop_accuracy_level(rw)) {
        (*lowered)++;
        return true;
    }
    if (!is_required && (!is_lowerable(node) || verdict.since <= OLDEST_RUNTIME))
        return true;
    if (!raise_opset(rw, opset_for_lowering(target, node)))
        return false;
    const char *obstacle = node->erased ? NULL : apply_lowering(rw, verdict.dtype);
    if (!obstacle)
        (*lowered)++;
    return !obstacle || !is_required ||
           fail(rw->err, "%s: %s '%s' cannot be lowered for %s, which lacks %s: %s",
                rw->model->path, node->type, node_label(node), target->provider->name,
                capability_meaning(verdict.lacking), obstacle);
}

static bool widen_nodes(Rewriter *rw, Judge *judge, size_t *widened)
{
    Retyping retyping = new_retyping(rw);
    bool has_any = false;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            if (falls_back_to_f32(judge, node, rw->settings->keeps_up_to)) {
                retyping.of_node[node->id] = F32;
                has_any = true;
            }
        }
    }
    if (!has_any)
        return true;
    bool ok = retype_model(rw, retyping, widened);
    EACH_GRAPH (graph, rw->model)
        ok = ok && sort_graph(graph, rw->err);
    if (ok)
        infer_shapes(rw->model);
    return ok;
}

/* A lowering may make nodes that need lowering too. */
static bool lower_nodes(Rewriter *rw, Judge *judge)
{
    Version version = rw->settings->keeps_up_to;
    size_t lowered;
    do {
        lowered = 0;
        EACH_GRAPH (graph, rw->model) {
            EACH_NODE (node, graph) {
                rw->root = node;
                Verdict verdict = judge_node(judge, node);
                if (verdict.since > version && !falls_back_to_f32(judge, node, version) &&
                    !lower_node(rw, verdict, &lowered))
                    return false;
            }
        }
        count_taken(rw, lowered);
    } while (lowered);
    return true;
}

bool lower(Rewriter *rw)
{
    Judge judge = judge_for(rw->settings->target.provider, rw->arena);
    size_t widened = 0;
    if (!lower_nodes(rw, &judge) || !widen_nodes(rw, &judge, &widened))
        return false;
    count_taken(rw, widened);
    /* The Casts that widening adds may leave more to lower. */
    return !widened || lower_nodes(rw, &judge);
}

bool lower_quantized_moes(Rewriter *rw)
{
    Judge judge = judge_for(rw->settings->target.provider, rw->arena);
    size_t lowered = 0;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            Verdict verdict = node->op == OP_QMoE ? judge_node(&judge, node) : (Verdict){0};
            if (verdict.since > rw->settings->keeps_up_to && !lower_node(rw, verdict, &lowered))
                return false;
        }
    }
    count_taken(rw, lowered);
    return true;
}

typedef struct Fallback {
    Judge judge;
    Version version;
} Fallback;

static bool must_fall_back(const Node *node, void *context)
{
    Fallback *fallback = context;
    return judge_node(&fallback->judge, node).since > fallback->version;
}

/* A local function that has an operator's name is the model's own lowering of it. */
static bool inline_fallbacks(Rewriter *rw)
{
    const Target *target = &rw->settings->target;
    Fallback fallback = {.judge = judge_for(target->provider, rw->arena),
                         .version = rw->settings->keeps_up_to};
    size_t before = rw->model->nodes.count;
    if (rw->model->functions.count && !inline_calls(rw->model, must_fall_back, &fallback, rw->err))
        return fail_in(rw->err, "%s", rw->model->path);
    if (rw->model->nodes.count > before)
        infer_shapes(rw->model);
    return true;
}

/* For a MatMul that will be quantized, and perhaps then spelt out with DequantizeLinear. */
static int64_t opset_for_formats(const Settings *settings, Dtype dtype)
{
    int64_t opset = 0;
    EACH_FORMAT (format) {
        Capability needed = capability_for(format);
        if (asks_for_format(settings, format) && !result_uses(settings, CAN_SPLIT_K, dtype) &&
            !target_can(&settings->target, needed, dtype))
            opset = MAX(opset, needed == CAN_MATMUL_FP4 ? FP4_OPSET : BLOCKS_OPSET);
    }
    return opset;
}

/* So that the fusions see the opset that the result will have. */
bool prepare_lowering(Rewriter *rw)
{
    const Settings *settings = rw->settings;
    Judge judge = judge_for(settings->target.provider, rw->arena);
    int64_t opset = 0;
    if (!inline_fallbacks(rw))
        return false;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Dtype dtype = input(node, 0) ? input(node, 0)->type.dtype : NO_DTYPE;
            Version version = settings->keeps_up_to;
            if (is_lowerable(node) && judge_node(&judge, node).since > version &&
                !falls_back_to_f32(&judge, node, version))
                opset = MAX(opset, opset_for_lowering(&settings->target, node));
            if (node->op == OP_MatMul && dtype_is_float(dtype))
                opset = MAX(opset, opset_for_formats(settings, dtype));
        }
    }
    EACH (cache, rw->model->interface.kv_caches)
        if (settings->cache_layout == CACHE_STATIC &&
            scatters(&settings->target, (*cache)->input->type.dtype))
            opset = OPSET_WITH_TENSOR_SCATTER;
    return raise_opset(rw, opset);
}

int64_t opset_for_lowering(const Target *target, const Node *node)
{
    Lowering *lowering = lowering_for(node);
    if (lowering == lower_quantized || lowering == lower_quantizer)
        return node->op == OP_MatMulFp4 ? FP4_OPSET : BLOCKS_OPSET;
    if (lowering == lower_position_bias)
        return INTEGER_MAX_OPSET;
    if (node->op != OP_GroupQueryAttention)
        return lowering ? SLICE_OPSET : 0;
    const Value *past = input(node, GQA_PAST_KEY);
    bool is_static =
        past && past->type.rank == KV_RANK && dim_is_number(past->type.dims[KV_LENGTH_AXIS]);
    return is_static && scatters(target, past->type.dtype) ? OPSET_WITH_TENSOR_SCATTER
                                                           : INTEGER_MAX_OPSET;
}
