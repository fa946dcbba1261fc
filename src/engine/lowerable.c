#include "engine/lowerable.h"

#include "base/text.h"
#include "engine/retype.h"

LoweringKind lowering_kind(const Node *node)
{
    if (equals(node->domain, MS_DOMAIN) &&
        (equals(node->type, "QuantizeLinear") || equals(node->type, "DequantizeLinear")))
        return LOWER_MS_QUANTIZER;
    switch (node->op) {
    case OP_GroupQueryAttention: return LOWER_GQA;
    case OP_Attention: return LOWER_ATTENTION;
    case OP_MultiHeadAttention: return LOWER_MHA;
    case OP_MsAttention: return LOWER_MS_ATTENTION;
    case OP_EmbedLayerNormalization: return LOWER_EMBED_LAYER_NORM;
    case OP_RelativePositionBias: return LOWER_POSITION_BIAS;
    case OP_RotaryEmbedding:
    case OP_MsRotaryEmbedding: return LOWER_ROPE;
    case OP_TensorScatter: return LOWER_TENSOR_SCATTER;
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: return LOWER_SKIP_NORM;
    case OP_LayerNormalization:
    case OP_RMSNormalization:
    case OP_SimplifiedLayerNormalization: return LOWER_NORM;
    case OP_BiasGelu:
    case OP_FastGelu:
    case OP_Gelu:
    case OP_MsGelu:
    case OP_QuickGelu: return LOWER_ACTIVATION;
    case OP_FusedMatMul: return LOWER_FUSED_MATMUL;
    case OP_GatherBlockQuantized:
    case OP_MatMulFp4:
    case OP_MatMulFp8:
    case OP_MatMulNBits: return LOWER_QUANTIZED_WEIGHT;
    case OP_CausalConvWithState: return LOWER_CAUSAL_CONV;
    case OP_LinearAttention: return LOWER_LINEAR_ATTENTION;
    case OP_GatedRMSNorm: return LOWER_GATED_NORM;
    case OP_MoE:
    case OP_QMoE: return LOWER_MOE;
    case OP_QuantizedGather:
    case OP_QuantizedMatMul:
    case OP_RouterMatMul: return LOWER_OWN_OPERATOR;
    default: return NO_LOWERING;
    }
}

static bool can_be_retyped(const Node *node)
{
    return node->schema && !node->opacity && !has_subgraphs(node) &&
           !equals(node->domain, OWN_DOMAIN);
}

Version runs_retyped_since(Judge *judge, const Node *node, Dtype dtype)
{
    Arena scratch = {0};
    Version since = judge_node(judge, retyped_copy(&scratch, node, dtype)).since;
    arena_free(&scratch);
    return since;
}

bool falls_back_to_f32(Judge *judge, const Node *node, Version release)
{
    Verdict verdict = judge_node(judge, node);
    if (verdict.since <= release || (verdict.dtype != F16 && verdict.dtype != BF16))
        return false;
    bool lacks_operator = verdict.lacking < FIRST_USUAL_CAPABILITY;
    /* An Attention in f32 would cast its whole KV cache in every call. */
    if ((lacks_operator || verdict.lacking == CAN_ATTENTION_ODD_HEADS) && is_lowerable(node))
        return false;
    /* A target with no MatMul for the type would run the whole model between Casts. */
    if (provider_since(judge->provider, CAN_MATMUL, verdict.dtype) == NEVER ||
        !can_be_retyped(node))
        return false;
    return runs_retyped_since(judge, node, F32) <= release;
}
