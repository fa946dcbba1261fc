/* The operators that passes know. Any other is OP_UNKNOWN, and is carried through untouched. */
#pragma once

#include <stdbool.h>

#define MS_DOMAIN "com.microsoft"
#define OWN_DOMAIN "rewrite" /* of librewrite_ops.so */

typedef enum OpTrait {
    PLAIN = 0,
    COMMUTES = 1 << 0,   /* its two operands may be swapped */
    MAPS = 1 << 1,       /* acts on each element of input 0 alone; other inputs are parameters */
    BROADCASTS = 1 << 2, /* acts on each element of its broadcast inputs alone */
    TESTS = 1 << 3,      /* gives booleans */
    RESHAPES = 1 << 4,   /* keeps the elements of input 0 in their order */
    MEASURES = 1 << 5,   /* reads only the shape of its input */
    REDUCES = 1 << 6,
    NORMALIZES = 1 << 7, /* over the axes from `axis` on; the result has the shape of input 0 */
    MULTIPLIES = 1 << 8, /* a matrix product */
    ATTENDS = 1 << 9,    /* a fused attention */
    CONVOLVES = 1 << 10,
} OpTrait;

/* ONNX and OWN take (name, required inputs, traits), and MS an enumerator before those. */
/* clang-format off */
#define OPERATORS(ONNX, MS, OWN)                                                                   \
    ONNX(Abs, 1, MAPS)                                                                             \
    ONNX(Add, 2, BROADCASTS | COMMUTES)                                                            \
    ONNX(And, 2, BROADCASTS | COMMUTES | TESTS)                                                    \
    ONNX(Attention, 3, ATTENDS)                                                                    \
    ONNX(Cast, 1, MAPS)                                                                            \
    ONNX(CastLike, 2, MAPS)                                                                        \
    ONNX(Ceil, 1, MAPS)                                                                            \
    ONNX(Clip, 1, MAPS)                                                                            \
    ONNX(Concat, 1, PLAIN)                                                                         \
    ONNX(Constant, 0, PLAIN)                                                                       \
    ONNX(ConstantOfShape, 1, PLAIN)                                                                \
    ONNX(Conv, 2, CONVOLVES)                                                                       \
    ONNX(ConvInteger, 2, CONVOLVES)                                                                \
    ONNX(ConvTranspose, 2, CONVOLVES)                                                              \
    ONNX(Cos, 1, MAPS)                                                                             \
    ONNX(CumSum, 2, PLAIN)                                                                         \
    ONNX(DequantizeLinear, 2, PLAIN)                                                               \
    ONNX(Div, 2, BROADCASTS)                                                                       \
    ONNX(Dropout, 1, PLAIN)                                                                        \
    ONNX(Einsum, 1, MULTIPLIES)                                                                    \
    ONNX(Elu, 1, MAPS)                                                                             \
    ONNX(Equal, 2, BROADCASTS | COMMUTES | TESTS)                                                  \
    ONNX(Erf, 1, MAPS)                                                                             \
    ONNX(Exp, 1, MAPS)                                                                             \
    ONNX(Expand, 2, PLAIN)                                                                         \
    ONNX(Flatten, 1, RESHAPES)                                                                     \
    ONNX(Floor, 1, MAPS)                                                                           \
    ONNX(Gather, 2, PLAIN)                                                                         \
    ONNX(GatherElements, 2, PLAIN)                                                                 \
    ONNX(GatherND, 2, PLAIN)                                                                       \
    ONNX(Gelu, 1, MAPS)                                                                            \
    ONNX(Gemm, 2, MULTIPLIES)                                                                      \
    ONNX(Greater, 2, BROADCASTS | TESTS)                                                           \
    ONNX(GreaterOrEqual, 2, BROADCASTS | TESTS)                                                    \
    ONNX(Identity, 1, RESHAPES)                                                                    \
    ONNX(If, 1, PLAIN)                                                                             \
    ONNX(IsInf, 1, MAPS | TESTS)                                                                   \
    ONNX(IsNaN, 1, MAPS | TESTS)                                                                   \
    ONNX(LayerNormalization, 2, NORMALIZES)                                                        \
    ONNX(LeakyRelu, 1, MAPS)                                                                       \
    ONNX(Less, 2, BROADCASTS | TESTS)                                                              \
    ONNX(LessOrEqual, 2, BROADCASTS | TESTS)                                                       \
    ONNX(Log, 1, MAPS)                                                                             \
    ONNX(MatMul, 2, MULTIPLIES)                                                                    \
    ONNX(MatMulInteger, 2, MULTIPLIES)                                                             \
    ONNX(Max, 1, BROADCASTS | COMMUTES)                                                            \
    ONNX(Min, 1, BROADCASTS | COMMUTES)                                                            \
    ONNX(Mod, 2, BROADCASTS)                                                                       \
    ONNX(Mul, 2, BROADCASTS | COMMUTES)                                                            \
    ONNX(Neg, 1, MAPS)                                                                             \
    ONNX(NonZero, 1, PLAIN)                                                                        \
    ONNX(Not, 1, MAPS | TESTS)                                                                     \
    ONNX(Or, 2, BROADCASTS | COMMUTES | TESTS)                                                     \
    ONNX(Pad, 1, PLAIN)                                                                            \
    ONNX(Pow, 2, BROADCASTS)                                                                       \
    ONNX(QLinearConv, 1, CONVOLVES)                                                                \
    ONNX(RMSNormalization, 2, NORMALIZES)                                                          \
    ONNX(Range, 3, PLAIN)                                                                          \
    ONNX(Reciprocal, 1, MAPS)                                                                      \
    ONNX(ReduceMax, 1, REDUCES)                                                                    \
    ONNX(ReduceMean, 1, REDUCES)                                                                   \
    ONNX(ReduceMin, 1, REDUCES)                                                                    \
    ONNX(ReduceProd, 1, REDUCES)                                                                   \
    ONNX(ReduceSum, 1, REDUCES)                                                                    \
    ONNX(Relu, 1, MAPS)                                                                            \
    ONNX(Reshape, 1, RESHAPES)                                                                     \
    ONNX(RotaryEmbedding, 3, PLAIN)                                                                \
    ONNX(ScatterElements, 3, PLAIN)                                                                \
    ONNX(ScatterND, 3, PLAIN)                                                                      \
    ONNX(Shape, 1, MEASURES)                                                                       \
    ONNX(Sigmoid, 1, MAPS)                                                                         \
    ONNX(SimplifiedLayerNormalization, 2, NORMALIZES)                                              \
    ONNX(Sin, 1, MAPS)                                                                             \
    ONNX(Size, 1, MEASURES)                                                                        \
    ONNX(Slice, 1, PLAIN)                                                                          \
    ONNX(Softmax, 1, PLAIN)                                                                        \
    ONNX(Softplus, 1, MAPS)                                                                        \
    ONNX(Split, 1, PLAIN)                                                                          \
    ONNX(Sqrt, 1, MAPS)                                                                            \
    ONNX(Squeeze, 1, RESHAPES)                                                                     \
    ONNX(Sub, 2, BROADCASTS)                                                                       \
    ONNX(Sum, 1, BROADCASTS | COMMUTES)                                                            \
    ONNX(Swish, 1, MAPS)                                                                           \
    ONNX(Tanh, 1, MAPS)                                                                            \
    ONNX(TensorScatter, 2, PLAIN)                                                                  \
    ONNX(Tile, 2, PLAIN)                                                                           \
    ONNX(TopK, 1, PLAIN)                                                                           \
    ONNX(Transpose, 1, PLAIN)                                                                      \
    ONNX(Trilu, 1, PLAIN)                                                                          \
    ONNX(Unsqueeze, 1, RESHAPES)                                                                   \
    ONNX(Where, 3, BROADCASTS)                                                                     \
    ONNX(Xor, 2, BROADCASTS | COMMUTES | TESTS)                                                    \
    MS(BiasGelu, BiasGelu, 2, MAPS)                                                                \
    MS(FastGelu, FastGelu, 1, MAPS)                                                                \
    MS(FusedMatMul, FusedMatMul, 2, MULTIPLIES)                                                    \
    MS(GatherBlockQuantized, GatherBlockQuantized, 3, PLAIN)                                       \
    MS(GroupQueryAttention, GroupQueryAttention, 1, ATTENDS)                                       \
    MS(MatMulFp4, MatMulBlockQuantizedFp4Weight, 4, MULTIPLIES)                                    \
    MS(MatMulFp8, MatMulBlockQuantizedFp8Weight, 3, MULTIPLIES)                                    \
    MS(MatMulNBits, MatMulNBits, 3, MULTIPLIES)                                                    \
    MS(MoE, MoE, 1, PLAIN)                                                                         \
    MS(MsAttention, Attention, 1, ATTENDS)                                                         \
    MS(MsGelu, Gelu, 1, MAPS)                                                                      \
    MS(MsRotaryEmbedding, RotaryEmbedding, 4, PLAIN)                                               \
    MS(MultiHeadAttention, MultiHeadAttention, 1, ATTENDS)                                         \
    MS(QMoE, QMoE, 1, PLAIN)                                                                       \
    MS(QuickGelu, QuickGelu, 1, MAPS)                                                              \
    MS(SkipLayerNormalization, SkipLayerNormalization, 3, NORMALIZES)                              \
    MS(SkipSimplifiedLayerNormalization, SkipSimplifiedLayerNormalization, 3, NORMALIZES)          \
    OWN(QuantizedMatMul, 2, MULTIPLIES)                                                            \
    OWN(RouterMatMul, 2, MULTIPLIES)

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
    GQA_LAST_SLOTS,
    GQA_TOTAL,
    GQA_COS,
    GQA_SIN,
    GQA_POSITIONS,
    GQA_BIAS,
    GQA_SINK,
    GQA_KEY_SCALE,
    GQA_VALUE_SCALE,
    GQA_QUERY_NORM,
    GQA_KEY_NORM,
    GQA_INPUTS,
};
enum { ATTENTION_MASK = 3, ATTENTION_PAST_KEY, ATTENTION_PAST_VALUE, ATTENTION_LENGTHS };
enum { NBITS_CODES = 1, NBITS_SCALES, NBITS_ZERO_POINTS, NBITS_GROUPS, NBITS_BIAS };
enum { FP4_FACTOR = 3, FP4_INPUT_SCALE }; /* its bias is at NBITS_BIAS */
enum { FP8_SCALES = 2, FP8_INPUT_SCALE, FP8_BIAS };
enum { SKIP_NORM_SUM = 3 }; /* an output */

Op op_named(const char *domain, const char *name);
const char *op_name(Op op);
const char *op_domain(Op op);
/* How many leading inputs every node of the operator has. */
int op_inputs(Op op);
/* Whether the operator has any of the traits. */
bool op_is(Op op, unsigned traits);
bool is_onnx_domain(const char *domain);
