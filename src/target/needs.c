#include "target/needs.h"

#include "base/text.h"

static void need_if(Needs *needs, bool condition, Capability capability)
{
    if (condition)
        needs->capabilities[needs->count++] = capability;
}

Needs node_needs(const Node *node)
{
    Needs needs = {input(node, 0) ? input(node, 0)->type.dtype : NO_DTYPE};
    switch (node->op) {
    case OP_GroupQueryAttention:
        need_if(&needs, true, CAN_GQA);
        need_if(&needs, !input(node, GQA_KEY), CAN_GQA_PACKED);
        need_if(&needs, attr_int(node, "do_rotary", 0), CAN_GQA_ROTARY);
        need_if(&needs, attr_int(node, "local_window_size", -1) > 0, CAN_GQA_WINDOW);
        need_if(&needs, attr_float(node, "softcap", 0) != 0, CAN_GQA_SOFTCAP);
        need_if(&needs, input(node, GQA_SINK), CAN_GQA_SINK);
        need_if(&needs, input(node, GQA_QUERY_NORM), CAN_GQA_NORMS);
        need_if(&needs,
                input(node, GQA_PAST_KEY) && input(node, GQA_PAST_KEY)->type.dtype == F8E4M3,
                CAN_FP8_CACHE);
        break;
    case OP_SkipLayerNormalization:
    case OP_SkipSimplifiedLayerNormalization: need_if(&needs, true, CAN_SKIP_NORM); break;
    case OP_SimplifiedLayerNormalization: need_if(&needs, true, CAN_EARLY_NORMS); break;
    case OP_LayerNormalization:
        need_if(&needs, model_opset(node->graph->model, "") < 17, CAN_EARLY_NORMS);
        break;
    case OP_MatMul:
    case OP_Gemm:
        need_if(&needs, dtype_is_float(needs.dtype) && needs.dtype != F64, CAN_MATMUL);
        break;
    case OP_Attention: need_if(&needs, true, CAN_ATTENTION); break;
    case OP_RotaryEmbedding: need_if(&needs, true, CAN_ROTARY); break;
    case OP_TensorScatter: need_if(&needs, true, CAN_TENSOR_SCATTER); break;
    case OP_FusedMatMul: need_if(&needs, true, CAN_FUSED_MATMUL); break;
    case OP_MatMulFp4: need_if(&needs, true, CAN_MATMUL_FP4); break;
    case OP_MatMulFp8: need_if(&needs, true, CAN_MATMUL_FP8); break;
    case OP_GatherBlockQuantized:
        needs.dtype = input(node, 2)->type.dtype;
        need_if(&needs, true, CAN_GATHER_QUANTIZED);
        break;
    case OP_DequantizeLinear:
        need_if(&needs,
                attr_int(node, "block_size", 0) && dtype_bits(needs.dtype) && needs.dtype != I4 &&
                    needs.dtype != I8,
                CAN_DEQUANTIZE);
        break;
    case OP_MatMulNBits: need_if(&needs, true, CAN_MATMUL_NBITS); break;
    case OP_QuantizedMatMul: need_if(&needs, true, CAN_SPLIT_K); break;
    case OP_RouterMatMul: need_if(&needs, true, CAN_ROUTER); break;
    case OP_RMSNormalization: need_if(&needs, input(node, 0)->type.rank == 4, CAN_RMS_NORM); break;
    default:
        need_if(&needs, equals(node->domain, MS_DOMAIN), CAN_MS_OTHER);
        needs.dtype = dtype_is_float(needs.dtype) ? needs.dtype : NO_DTYPE;
    }
    return needs;
}

Capability capability_for(const Format *format)
{
    return format->kind == AFFINE  ? CAN_MATMUL_NBITS
           : format->kind == MXFP8 ? CAN_MATMUL_FP8
                                   : CAN_MATMUL_FP4;
}

bool uses_own_operators(const Model *model)
{
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (equals(node->domain, OWN_DOMAIN))
                return true;
    return false;
}

Support support_for(const Model *model, const Provider *provider)
{
    Support support = {model_opset(model, "") > 25 ? VERSION(1, 26) : OLDEST_RUNTIME};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Needs needs = node_needs(node);
            for (int i = 0; i < needs.count; i++) {
                Version since = provider_since(provider, needs.capabilities[i], needs.dtype);
                if (since != NEVER)
                    support.since = MAX(support.since, since);
                else if (!support.obstacle)
                    support = (Support){support.since, node, needs.capabilities[i], needs.dtype};
            }
        }
        EACH (value, graph->initializers)
            support.has_large_tensor |=
                provider->largest_tensor && (*value)->tensor->size > provider->largest_tensor;
    }
    return support;
}

const char *why_unsupported(Arena *arena, const Provider *provider, Support support)
{
    if (support.obstacle)
        return arena_printf(arena, "lacks %s%s%s", capability_meaning(support.lacking),
                            support.dtype ? " for " : "",
                            support.dtype ? dtype_name(support.dtype) : "");
    return support.has_large_tensor ? arena_printf(arena, "takes no tensor above %s",
                                                   format_size(arena, provider->largest_tensor))
                                    : NULL;
}
