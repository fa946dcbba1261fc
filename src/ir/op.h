/* The operators that passes have rules for, and how much of each those rules know. What an operator
 * allows is generated (schema/schema.h). This table is by hand on purpose: a new attribute, input
 * or version makes a node opaque (ir/classify.h) until someone has checked every rule against it.
 */
#pragma once

#include "schema/schema.h"

/* The rules were checked against every version of their operators up to this opset. */
enum { REVIEWED_OPSET = 28 };
enum { ANY_COUNT = INT32_MAX };

typedef enum OpTrait {
    PLAIN = 0,
    COMMUTES = 1 << 0,   /* its two operands may be swapped */
    MAPS = 1 << 1,       /* acts on each element of input 0 alone; other inputs are parameters */
    BROADCASTS = 1 << 2, /* acts on each element of its broadcast inputs alone */
    TESTS = 1 << 3,      /* gives booleans */
    RESHAPES = 1 << 4,   /* keeps the elements of input 0 in their order */
    READS_SHAPE_ONLY = 1 << 5, /* reads only the shape of its input */
    REDUCES = 1 << 6,
    NORMALIZES = 1 << 7,   /* over the axes from `axis` on; the result has the shape of input 0 */
    IS_MATMUL = 1 << 8,    /* MatMul in any of its forms */
    IS_ATTENTION = 1 << 9, /* a fused attention */
    CONVOLVES = 1 << 10,
} OpTrait;

/* ONNX and OWN take (name, fewest inputs, most inputs, traits, attributes), and MS an enumerator
 * before those. */
/* clang-format off */
#define OPERATORS(ONNX, MS, OWN)                                                                   \
    ONNX(Abs, 1, 1, MAPS, "")                                                                      \
    ONNX(Add, 2, 2, BROADCASTS | COMMUTES, "")                                                     \
    ONNX(And, 2, 2, BROADCASTS | COMMUTES | TESTS, "")                                             \
    ONNX(Attention, 3, 7, IS_ATTENTION,                                                                 \
         "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "              \
         "right_window_size scale softcap softmax_precision")                                      \
    ONNX(Cast, 1, 1, MAPS, "round_mode saturate to")                                               \
    ONNX(CastLike, 2, 2, MAPS, "round_mode saturate")                                              \
    ONNX(Ceil, 1, 1, MAPS, "")                                                                     \
    ONNX(Clip, 1, 3, MAPS, "max min")                                                              \
    ONNX(Concat, 1, ANY_COUNT, PLAIN, "axis")                                                      \
    ONNX(Constant, 0, 0, PLAIN,                                                                    \
         "sparse_value value value_float value_floats value_int value_ints value_string "          \
         "value_strings")                                                                          \
    ONNX(ConstantOfShape, 1, 1, PLAIN, "value")                                                    \
    ONNX(Conv, 2, 3, CONVOLVES, "auto_pad dilations group kernel_shape pads strides")              \
    ONNX(ConvInteger, 2, 4, CONVOLVES, "auto_pad dilations group kernel_shape pads strides")       \
    ONNX(ConvTranspose, 2, 3, CONVOLVES,                                                           \
         "auto_pad dilations group kernel_shape output_padding output_shape pads strides")         \
    ONNX(Cos, 1, 1, MAPS, "")                                                                      \
    ONNX(CumSum, 2, 2, PLAIN, "exclusive reverse")                                                 \
    ONNX(DequantizeLinear, 2, 3, PLAIN, "axis block_size output_dtype")                            \
    ONNX(Div, 2, 2, BROADCASTS, "")                                                                \
    ONNX(Dropout, 1, 3, PLAIN, "ratio seed")                                                       \
    ONNX(DynamicQuantizeLinear, 1, 1, PLAIN, "")                                                   \
    ONNX(Einsum, 1, ANY_COUNT, IS_MATMUL, "equation")                                             \
    ONNX(Elu, 1, 1, MAPS, "alpha")                                                                 \
    ONNX(Equal, 2, 2, BROADCASTS | COMMUTES | TESTS, "")                                           \
    ONNX(Erf, 1, 1, MAPS, "")                                                                      \
    ONNX(Exp, 1, 1, MAPS, "")                                                                      \
    ONNX(Expand, 2, 2, PLAIN, "")                                                                  \
    ONNX(Flatten, 1, 1, RESHAPES, "axis")                                                          \
    ONNX(Floor, 1, 1, MAPS, "")                                                                    \
    ONNX(Gather, 2, 2, PLAIN, "axis")                                                              \
    ONNX(GatherElements, 2, 2, PLAIN, "axis")                                                      \
    ONNX(GatherND, 2, 2, PLAIN, "batch_dims")                                                      \
    ONNX(Gelu, 1, 1, MAPS, "approximate")                                                          \
    ONNX(Gemm, 2, 3, IS_MATMUL, "alpha beta transA transB")                                       \
    ONNX(Greater, 2, 2, BROADCASTS | TESTS, "")                                                    \
    ONNX(GreaterOrEqual, 2, 2, BROADCASTS | TESTS, "")                                             \
    ONNX(Identity, 1, 1, RESHAPES, "")                                                             \
    ONNX(If, 1, 1, PLAIN, "else_branch then_branch")                                               \
    ONNX(IsInf, 1, 1, MAPS | TESTS, "detect_negative detect_positive")                             \
    ONNX(IsNaN, 1, 1, MAPS | TESTS, "")                                                            \
    ONNX(LayerNormalization, 2, 3, NORMALIZES, "axis epsilon stash_type")                          \
    ONNX(LeakyRelu, 1, 1, MAPS, "alpha")                                                           \
    ONNX(Less, 2, 2, BROADCASTS | TESTS, "")                                                       \
    ONNX(LessOrEqual, 2, 2, BROADCASTS | TESTS, "")                                                \
    ONNX(Log, 1, 1, MAPS, "")                                                                      \
    ONNX(MatMul, 2, 2, IS_MATMUL, "")                                                             \
    ONNX(MatMulInteger, 2, 4, IS_MATMUL, "")                                                      \
    ONNX(Max, 1, ANY_COUNT, BROADCASTS | COMMUTES, "")                                             \
    ONNX(Min, 1, ANY_COUNT, BROADCASTS | COMMUTES, "")                                             \
    ONNX(Mod, 2, 2, BROADCASTS, "fmod")                                                            \
    ONNX(Mul, 2, 2, BROADCASTS | COMMUTES, "")                                                     \
    ONNX(Neg, 1, 1, MAPS, "")                                                                      \
    ONNX(NonZero, 1, 1, PLAIN, "")                                                                 \
    ONNX(Not, 1, 1, MAPS | TESTS, "")                                                              \
    ONNX(OneHot, 3, 3, PLAIN, "axis")                                                              \
    ONNX(Or, 2, 2, BROADCASTS | COMMUTES | TESTS, "")                                              \
    ONNX(Pad, 1, 4, PLAIN, "mode pads value")                                                      \
    ONNX(Pow, 2, 2, BROADCASTS, "")                                                                \
    ONNX(QLinearConv, 1, 9, CONVOLVES, "auto_pad dilations group kernel_shape pads strides")       \
    ONNX(QuantizeLinear, 2, 3, PLAIN, "axis block_size output_dtype precision saturate")           \
    ONNX(RMSNormalization, 2, 2, NORMALIZES, "axis epsilon stash_type")                            \
    ONNX(Range, 3, 3, PLAIN, "stash_type")                                                         \
    ONNX(Reciprocal, 1, 1, MAPS, "")                                                               \
    ONNX(ReduceLogSumExp, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                     \
    ONNX(ReduceMax, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                           \
    ONNX(ReduceMean, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                          \
    ONNX(ReduceMin, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                           \
    ONNX(ReduceProd, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                          \
    ONNX(ReduceSum, 1, 2, REDUCES, "axes keepdims noop_with_empty_axes")                           \
    ONNX(Relu, 1, 1, MAPS, "")                                                                     \
    ONNX(Reshape, 1, 2, RESHAPES, "allowzero")                                                     \
    ONNX(RotaryEmbedding, 3, 4, PLAIN, "interleaved num_heads rotary_embedding_dim")               \
    ONNX(ScatterElements, 3, 3, PLAIN, "axis reduction")                                           \
    ONNX(ScatterND, 3, 3, PLAIN, "reduction")                                                      \
    ONNX(Shape, 1, 1, READS_SHAPE_ONLY, "end start")                                                       \
    ONNX(Sigmoid, 1, 1, MAPS, "")                                                                  \
    ONNX(Sign, 1, 1, MAPS, "")                                                                     \
    ONNX(SimplifiedLayerNormalization, 2, 2, NORMALIZES, "axis epsilon stash_type")                \
    ONNX(Sin, 1, 1, MAPS, "")                                                                      \
    ONNX(Size, 1, 1, READS_SHAPE_ONLY, "")                                                                 \
    ONNX(Slice, 1, 5, PLAIN, "axes ends starts")                                                   \
    ONNX(Softmax, 1, 1, PLAIN, "axis")                                                             \
    ONNX(Softplus, 1, 1, MAPS, "")                                                                 \
    ONNX(Split, 1, 2, PLAIN, "axis num_outputs split")                                             \
    ONNX(Sqrt, 1, 1, MAPS, "")                                                                     \
    ONNX(Squeeze, 1, 2, RESHAPES, "axes")                                                          \
    ONNX(Sub, 2, 2, BROADCASTS, "")                                                                \
    ONNX(Sum, 1, ANY_COUNT, BROADCASTS | COMMUTES, "")                                             \
    ONNX(Swish, 1, 1, MAPS, "alpha")                                                               \
    ONNX(Tanh, 1, 1, MAPS, "")                                                                     \
    ONNX(TensorScatter, 2, 3, PLAIN, "axis mode")                                                  \
    ONNX(Tile, 2, 2, PLAIN, "")                                                                    \
    ONNX(TopK, 1, 2, PLAIN, "axis k largest sorted")                                               \
    ONNX(Transpose, 1, 1, PLAIN, "perm")                                                           \
    ONNX(Trilu, 1, 2, PLAIN, "upper")                                                              \
    ONNX(Unsqueeze, 1, 2, RESHAPES, "axes")                                                        \
    ONNX(Where, 3, 3, BROADCASTS, "")                                                              \
    ONNX(Xor, 2, 2, BROADCASTS | COMMUTES | TESTS, "")                                             \
    MS(BiasGelu, BiasGelu, 2, 2, MAPS, "")                                                         \
    MS(CausalConvWithState, CausalConvWithState, 2, 4, PLAIN, "activation ndim")                   \
    MS(EmbedLayerNormalization, EmbedLayerNormalization, 1, 9, PLAIN, "epsilon mask_index_type")   \
    MS(FastGelu, FastGelu, 1, 2, MAPS, "")                                                         \
    MS(FusedMatMul, FusedMatMul, 2, 2, IS_MATMUL, "alpha transA transB transBatchA transBatchB")  \
    MS(GatedRMSNorm, GatedRMSNorm, 3, 3, PLAIN, "activation epsilon")                              \
    MS(GatherBlockQuantized, GatherBlockQuantized, 3, 4, PLAIN,                                    \
         "bits block_size gather_axis quantize_axis")                                              \
    MS(GroupQueryAttention, GroupQueryAttention, 1, 17, IS_ATTENTION,                                   \
         "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "           \
         "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "                   \
         "rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type")      \
    MS(LinearAttention, LinearAttention, 3, 6, PLAIN,                                              \
         "chunk_size kv_num_heads q_num_heads scale update_rule")                                  \
    MS(MatMulFp4, MatMulBlockQuantizedFp4Weight, 4, 6, IS_MATMUL, "block_size")                   \
    MS(MatMulFp8, MatMulBlockQuantizedFp8Weight, 3, 5, IS_MATMUL, "block_size")                   \
    MS(MatMulNBits, MatMulNBits, 3, 6, IS_MATMUL,                                                 \
         "K N accuracy_level bits block_size weight_prepacked")                                    \
    MS(MoE, MoE, 1, 8, PLAIN,                                                                      \
         "activation_alpha activation_beta activation_type k normalize_routing_weights "           \
         "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer")              \
    MS(MsAttention, Attention, 1, 7, IS_ATTENTION,                                                      \
         "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "       \
         "rotary_embedding_dim scale unidirectional")                                              \
    MS(MsGelu, Gelu, 1, 1, MAPS, "")                                                               \
    MS(MsRotaryEmbedding, RotaryEmbedding, 4, 4, PLAIN,                                            \
         "interleaved is_packed_batching num_heads rotary_embedding_dim scale")                    \
    MS(MultiHeadAttention, MultiHeadAttention, 1, 10, IS_ATTENTION,                                     \
         "mask_filter_value num_heads scale unidirectional")                                       \
    MS(QMoE, QMoE, 1, 21, PLAIN,                                                                   \
         "accuracy_level activation_alpha activation_beta activation_type block_size "             \
         "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits "                       \
         "fc3_expert_weight_bits k normalize_routing_weights quant_type swiglu_fusion "            \
         "swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked")          \
    MS(QuickGelu, QuickGelu, 1, 1, MAPS, "alpha")                                                  \
    MS(RelativePositionBias, RelativePositionBias, 3, 3, PLAIN, "is_bidirectional max_distance")   \
    MS(SkipLayerNormalization, SkipLayerNormalization, 3, 5, NORMALIZES, "epsilon")                \
    MS(SkipSimplifiedLayerNormalization, SkipSimplifiedLayerNormalization, 3, 4, NORMALIZES,       \
         "epsilon")                                                                                \
    OWN(DecodeAttention, 1, 9, IS_ATTENTION,                                                       \
        "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap")     \
    OWN(FusedQuantizedMatMul, 2, 6, IS_MATMUL,                                                     \
        "K N accuracy_level block_size epsilon factor format gate_factor layout scale_type")       \
    OWN(QuantizedGather, 2, 2, PLAIN, "K N block_size factor format layout scale_type")            \
    OWN(QuantizedMatMul, 2, 3, IS_MATMUL,                                                          \
        "K N accuracy_level block_size factor format layout scale_type")                           \
    OWN(RouterMatMul, 2, 3, IS_MATMUL, "K N layout")

#define ENUMERATOR(enumerator, ...) OP_##enumerator,
typedef enum Op { OP_UNKNOWN, OPERATORS(ENUMERATOR, ENUMERATOR, ENUMERATOR) OP_COUNT } Op;
#undef ENUMERATOR
/* clang-format on */

/* Positions of inputs that passes name. */
enum {
    GQA_QUERY,
    GQA_KEY,
    GQA_VALUE,
    GQA_PAST_KEY,
    GQA_PAST_VALUE,
    GQA_SEQLENS_K,
    GQA_TOTAL_SEQUENCE_LENGTH,
    GQA_COS_CACHE,
    GQA_SIN_CACHE,
    GQA_POSITION_IDS,
    GQA_ATTENTION_BIAS,
    GQA_HEAD_SINK,
    GQA_KEY_SCALE,
    GQA_VALUE_SCALE,
    GQA_QUERY_NORM,
    GQA_KEY_NORM,
    GQA_QUERY_SEQLENS, /* query_seqlens */
    GQA_INPUTS,
};
enum { GQA_RESULT, GQA_PRESENT_KEY, GQA_PRESENT_VALUE, GQA_OUTPUTS }; /* outputs */
enum { ATTENTION_MASK = 3, ATTENTION_PAST_KEY, ATTENTION_PAST_VALUE, ATTENTION_NONPAD_KV_SEQLEN };
enum {
    MHA_QUERY,
    MHA_KEY,
    MHA_VALUE,
    MHA_BIAS, /* of the projections */
    MHA_PADDING_MASK,
    MHA_ATTENTION_BIAS,
    MHA_PAST_KEY,
    MHA_PAST_VALUE,
    MHA_PAST_LENGTH,
    MHA_CACHE_INDIRECTION,
};
enum { MHA_PACKED_RANK = 5 }; /* [batch, tokens, heads, 3 or 2, head size] */
/* Of com.microsoft's Attention. */
enum {
    MS_ATTENTION_X,
    MS_ATTENTION_WEIGHT,
    MS_ATTENTION_BIAS,
    MS_ATTENTION_PADDING_MASK,
    MS_ATTENTION_PAST,
    MS_ATTENTION_ATTENTION_BIAS,
    MS_ATTENTION_PAST_LENGTH,
};
/* Of FusedQuantizedMatMul. QuantizedMatMul has the first three. */
enum {
    FUSED_X,
    FUSED_WEIGHT,
    FUSED_BIAS,
    FUSED_GAIN,
    FUSED_GATE_WEIGHT,
    FUSED_RESIDUAL,
    FUSED_INPUTS
};
enum { SKIP_NORM_SUM = 3 }; /* an output */

Op op_named(const char *domain, const char *name);
const char *op_name(Op op);
const char *op_domain(Op op);
/* How many leading inputs every node of the operator has. */
int op_inputs(Op op);
/* Whether the rules for the operator were written with this input or attribute in mind. */
bool op_knows_input(Op op, int index);
bool op_knows_attr(Op op, const char *name);
/* Whether the operator has any of the traits. */
bool op_is(Op op, unsigned traits);
