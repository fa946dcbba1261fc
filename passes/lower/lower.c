/* Spells out whatever the capability table says that the target lacks. */
#include "lower/lowerings.h"

#include "analysis/flow.h"
#include "base/text.h"
#include "engine/opset.h"
#include "passes.h"

enum { INTEGER_MAX_OPSET = 12, BLOCKS_OPSET = 21, FP4_OPSET = 23, SCATTER_OPSET = 24 };

static bool scatters(const Target *target, Dtype dtype)
{
    return !target_can(target, CAN_GQA, dtype) && target_can(target, CAN_TENSOR_SCATTER, dtype);
}

static Lowering *lowering_for(Op op)
{
    switch (op) {
    case OP_GroupQueryAttention: return lower_gqa;
    case OP_Attention: return lower_attention;
    case OP_RotaryEmbedding:
    case OP_MsRotaryEmbedding: return lower_rotation;
    case OP_TensorScatter: return lower_scatter;
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: return lower_skip_norm;
    case OP_LayerNormalization:
    case OP_RMSNormalization:
    case OP_SimplifiedLayerNormalization: return lower_norm;
    case OP_BiasGelu:
    case OP_FastGelu:
    case OP_MsGelu:
    case OP_QuickGelu: return lower_activation;
    case OP_FusedMatMul: return lower_fused_matmul;
    case OP_GatherBlockQuantized:
    case OP_MatMulFp4:
    case OP_MatMulFp8:
    case OP_MatMulNBits: return lower_quantized;
    default: return NULL;
    }
}

/* The first capability that a node needs and the target never has, or CAPABILITY_COUNT. One that a
 * later release has only raises the minimum version, unless the user named the release. */
static Capability first_lacking(const Rewriter *rw, const Node *node)
{
    const Target *target = &rw->settings->target;
    Needs needs = node_needs(node);
    for (int i = 0; i < needs.count; i++) {
        Version since = provider_since(target->provider, needs.capabilities[i], needs.dtype);
        /* A type that the target does not compute in is not for lowering to mend. */
        if (needs.capabilities[i] != CAN_MATMUL &&
            since > (rw->settings->is_version_given ? target->version : NEVER - 1))
            return needs.capabilities[i];
    }
    return CAPABILITY_COUNT;
}

static bool lower_node(Rewriter *rw, Capability lacking)
{
    const Node *node = rw->root;
    const Target *target = &rw->settings->target;
    Lowering *lowering = lowering_for(node->op);
    if (!raise_opset(rw, opset_for_lowering(target, node)))
        return false;
    if (equals(node->domain, OWN_DOMAIN))
        return fail(
            rw->err,
            "%s: %s cannot run %s '%s' on %s; start from the model that this one was made from",
            rw->model->path, target->provider->name, node->type, node_label(node),
            dtype_name(node_needs(node).dtype));
    Dtype dtype = node_needs(node).dtype;
    bool is_computable = dtype_is_float(dtype) || node->op == OP_TensorScatter;
    const char *obstacle = !lowering        ? "there is no lowering for it"
                           : !dtype         ? "its type is not known"
                           : !is_computable ? "its type is not a float type"
                                            : lowering(rw);
    rw->tally->taken++;
    return !obstacle || fail(rw->err, "%s: %s '%s' cannot be lowered for %s, which lacks %s: %s",
                             rw->model->path, node->type, node_label(node), target->provider->name,
                             capability_meaning(lacking), obstacle);
}

bool lower(Rewriter *rw)
{
    for (size_t taken = SIZE_MAX; taken != rw->tally->taken;) {
        taken = rw->tally->taken;
        EACH_GRAPH (graph, rw->model) {
            EACH_NODE (node, graph) {
                Capability lacking = first_lacking(rw, rw->root = node);
                if (lacking != CAPABILITY_COUNT && !lower_node(rw, lacking))
                    return false;
            }
        }
    }
    return true;
}

/* So that the fusions see the opset that the result will have. */
bool prepare_lowering(Rewriter *rw)
{
    const Settings *settings = rw->settings;
    int64_t opset = 0;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Dtype dtype = node_needs(node).dtype;
            if (first_lacking(rw, node) != CAPABILITY_COUNT)
                opset = MAX(opset, opset_for_lowering(&settings->target, node));
            if (node->op != OP_MatMul || !dtype_is_float(dtype))
                continue;
            if (settings->format && !has_own_kernels(settings, dtype) &&
                !target_can(&settings->target, capability_for(settings->format), dtype))
                opset =
                    MAX(opset, capability_for(settings->format) == CAN_MATMUL_FP4 ? FP4_OPSET
                                                                                  : BLOCKS_OPSET);
        }
    }
    EACH (value, rw->model->graph->inputs)
        if (settings->wants_static_cache && is_cache_input(*value) &&
            scatters(&settings->target, (*value)->type.dtype))
            opset = SCATTER_OPSET;
    return raise_opset(rw, opset);
}

int64_t opset_for_lowering(const Target *target, const Node *node)
{
    if (node->op != OP_GroupQueryAttention)
        return node->op == OP_MatMulFp4                    ? FP4_OPSET
               : lowering_for(node->op) == lower_quantized ? BLOCKS_OPSET
                                                           : 0;
    const Value *past = input(node, GQA_PAST_KEY);
    bool is_static = past && past->type.rank == 4 && dim_is_number(past->type.dims[2]);
    return is_static && scatters(target, past->type.dtype) ? SCATTER_OPSET : INTEGER_MAX_OPSET;
}
