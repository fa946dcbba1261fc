/* Spells out whatever the capability table says that the target lacks. */
#include "lower/lowerings.h"

#include "engine/opset.h"
#include "passes.h"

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
    const char *obstacle = !lowering                 ? "there is no lowering for it"
                           : !node_needs(node).dtype ? "its type is not known"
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

int64_t opset_for_lowering(const Target *target, const Node *node)
{
    const Value *past = node->op == OP_GroupQueryAttention ? input(node, GQA_PAST_KEY) : NULL;
    Dtype dtype = node_needs(node).dtype;
    if (past && past->type.rank == 4 && dim_is_number(past->type.dims[2]) &&
        !target_can(target, CAN_GQA, dtype) && target_can(target, CAN_TENSOR_SCATTER, dtype))
        return 24;
    return lowering_for(node->op) == lower_quantized ? node->op == OP_MatMulFp4 ? 23 : 21
           : node->op == OP_GroupQueryAttention      ? 12
                                                     : 0;
}
