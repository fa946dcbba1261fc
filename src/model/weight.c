#include "model/weight.h"

#include "abi/format.h"
#include "base/text.h"
#include "model/constant.h"

#include <string.h>

/* Where N and K are found. */
typedef enum Sizes {
    SIZES_UNKNOWN, /* an equation or a later node decides which axis is which */
    SIZES_K_BY_N,  /* the last two axes of `data`; transB swaps them */
    SIZES_N_BY_K,
    SIZES_IN_ATTRIBUTES,
} Sizes;

/* Where the type of a code is found. */
typedef enum Codes {
    CODES_NONE, /* the weight is not quantized */
    CODES_OF_DATA_TYPE,
    CODES_OF_BITS,         /* unsigned, as wide as the attribute `bits`, packed into bytes */
    CODES_OF_BITS_IF_U8,   /* likewise if `data` is uint8, and else of its type */
    CODES_FP4,             /* E2M1, two to a byte */
    CODES_FP8,             /* E4M3 */
    CODES_OF_NAMED_FORMAT, /* in the attribute `format` */
    CODES_OF_EXPERTS,      /* in QMoE's attributes */
} Codes;

/* An operand's position. It is kept plus one, so that one that a row leaves out is absent. */
typedef int Position;
#define AT(index) ((index) + 1)

/* How an operator holds one weight. */
typedef struct Signature {
    Op op;
    WeightUse use;
    Sizes sizes;
    Codes codes;
    Position data, scales, zero_points, global_scale, group_index, input_scale, bias;
    bool is_prepacked;
    const char *own_bits; /* the attribute that overrides the operator's width of a code */
    int64_t default_block_size;
    const char *block_axis; /* the attribute that names it, if it can be chosen */
} Signature;

enum { DEFAULT_BITS = 4, DEFAULT_BLOCK_AXIS = 1 };

/* An operator with several weights has a row for each, one after the other. */
/* clang-format off */
static const Signature signatures[] = {
    {.op = OP_MatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_K_BY_N, .data = AT(1)},
    {.op = OP_FusedMatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_K_BY_N, .data = AT(1)},
    {.op = OP_Gemm, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_K_BY_N, .data = AT(1), .bias = AT(2)},
    {.op = OP_Einsum, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_UNKNOWN, .data = AT(1)},
    {.op = OP_MoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K, .data = AT(2), .bias = AT(3)},
    {.op = OP_MoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K, .data = AT(4), .bias = AT(5)},
    {.op = OP_MoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K, .data = AT(6), .bias = AT(7)},
    {.op = OP_RouterMatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_IN_ATTRIBUTES,
     .is_prepacked = true,
     .data = AT(1), .bias = AT(2)},

    {.op = OP_MatMulInteger, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_K_BY_N,
     .codes = CODES_OF_DATA_TYPE,
     .data = AT(1), .zero_points = AT(3)},
    {.op = OP_MatMulNBits, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_IN_ATTRIBUTES,
     .codes = CODES_OF_BITS,
     .data = AT(1), .scales = AT(2), .zero_points = AT(3), .group_index = AT(4), .bias = AT(5)},
    {.op = OP_MatMulFp4, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K,
     .codes = CODES_FP4, .default_block_size = FP4_BLOCK_SIZE,
     .data = AT(1), .scales = AT(2), .global_scale = AT(3), .input_scale = AT(4), .bias = AT(5)},
    {.op = OP_MatMulFp8, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K,
     .codes = CODES_FP8, .default_block_size = 128,
     .data = AT(1), .scales = AT(2), .input_scale = AT(3), .bias = AT(4)},
    {.op = OP_FusedQuantizedMatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_IN_ATTRIBUTES,
     .codes = CODES_OF_NAMED_FORMAT, .is_prepacked = true,
     .data = AT(FUSED_WEIGHT), .bias = AT(FUSED_BIAS)},
    {.op = OP_FusedQuantizedMatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_IN_ATTRIBUTES,
     .codes = CODES_OF_NAMED_FORMAT, .is_prepacked = true,
     .data = AT(FUSED_GATE_WEIGHT)},
    {.op = OP_QuantizedMatMul, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_IN_ATTRIBUTES,
     .codes = CODES_OF_NAMED_FORMAT, .is_prepacked = true,
     .data = AT(1), .bias = AT(2)},
    {.op = OP_QMoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K,
     .codes = CODES_OF_EXPERTS, .own_bits = "fc1_expert_weight_bits",
     .data = AT(2), .scales = AT(3), .bias = AT(4), .zero_points = AT(11), .global_scale = AT(15)},
    {.op = OP_QMoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K,
     .codes = CODES_OF_EXPERTS, .own_bits = "fc2_expert_weight_bits",
     .data = AT(5), .scales = AT(6), .bias = AT(7), .zero_points = AT(12), .global_scale = AT(16)},
    {.op = OP_QMoE, .use = WEIGHT_MULTIPLIED, .sizes = SIZES_N_BY_K,
     .codes = CODES_OF_EXPERTS, .own_bits = "fc3_expert_weight_bits",
     .data = AT(8), .scales = AT(9), .bias = AT(10), .zero_points = AT(13)},

    {.op = OP_Gather, .use = WEIGHT_LOOKED_UP, .sizes = SIZES_N_BY_K, .data = AT(0)},
    {.op = OP_GatherND, .use = WEIGHT_LOOKED_UP, .sizes = SIZES_N_BY_K, .data = AT(0)},
    {.op = OP_GatherBlockQuantized, .use = WEIGHT_LOOKED_UP, .sizes = SIZES_N_BY_K,
     .codes = CODES_OF_BITS_IF_U8, .default_block_size = 128, .block_axis = "quantize_axis",
     .data = AT(0), .scales = AT(2), .zero_points = AT(3)},
    {.op = OP_QuantizedGather, .use = WEIGHT_LOOKED_UP, .sizes = SIZES_IN_ATTRIBUTES,
     .codes = CODES_OF_NAMED_FORMAT, .is_prepacked = true,
     .data = AT(0)},

    {.op = OP_DequantizeLinear, .use = WEIGHT_DEQUANTIZED, .sizes = SIZES_UNKNOWN,
     .codes = CODES_OF_DATA_TYPE, .block_axis = "axis",
     .data = AT(0), .scales = AT(1), .zero_points = AT(2)},
};
/* clang-format on */

/* NULL if the operator has no weight of that index. */
static const Signature *signature_of(Op op, int index)
{
    for (size_t i = 0; i + (size_t)index < COUNT(signatures); i++) {
        if (signatures[i].op == op) {
            const Signature *signature = &signatures[i + (size_t)index];
            return signature->op == op ? signature : NULL;
        }
    }
    return NULL;
}

static Value *operand_at(const Node *node, Position position)
{
    return position ? input(node, position - 1) : NULL;
}

static void set_code_dtype(WeightView *weight, Dtype dtype)
{
    weight->code_dtype = dtype;
    weight->bits = dtype_bits(dtype);
}

static void set_unsigned_codes(WeightView *weight, int64_t bits)
{
    weight->bits = bits;
    if (bits == 4)
        weight->code_dtype = U4;
    else if (bits == 8)
        weight->code_dtype = U8;
}

static void read_named_format(WeightView *weight)
{
    weight->format = attr_string(weight->node, "format", NULL);
    const Format *format = weight->format ? format_named(weight->format) : NULL;
    if (format && format->kind == AFFINE)
        set_unsigned_codes(weight, format->bits);
    else if (format)
        set_code_dtype(weight, format->kind == MXFP8 ? F8E4M3 : F4E2M1);
}

/* FP4 codes come as [K, N / 2] for each expert. */
static void read_expert_codes(WeightView *weight, const char *own_bits)
{
    const Node *node = weight->node;
    const char *type = attr_string(node, "quant_type", "int");
    weight->is_prepacked = attr_int(node, "weights_prepacked", -1) == 1;
    weight->is_bit_packed = equals(type, "int");
    weight->is_transposed = strstr(type, "fp4") && !weight->is_prepacked;
    if (weight->is_bit_packed)
        set_unsigned_codes(
            weight, attr_int(node, own_bits, attr_int(node, "expert_weight_bits", DEFAULT_BITS)));
    else
        set_code_dtype(weight, strstr(type, "fp4") ? F4E2M1 : F8E4M3);
}

static void read_codes(WeightView *weight, const Signature *signature)
{
    Codes codes = signature->codes;
    Dtype data_dtype = weight->data ? weight->data->type.dtype : NO_DTYPE;
    if (codes == CODES_OF_BITS_IF_U8)
        codes = data_dtype == U8 ? CODES_OF_BITS : CODES_OF_DATA_TYPE;
    switch (codes) {
    case CODES_OF_BITS:
        set_unsigned_codes(weight, attr_int(weight->node, "bits", DEFAULT_BITS));
        weight->is_bit_packed = true;
        break;
    case CODES_FP4: set_code_dtype(weight, F4E2M1); break;
    case CODES_FP8: set_code_dtype(weight, F8E4M3); break;
    case CODES_OF_NAMED_FORMAT: read_named_format(weight); break;
    case CODES_OF_EXPERTS: read_expert_codes(weight, signature->own_bits); break;
    default: set_code_dtype(weight, data_dtype);
    }
}

static void read_sizes_from_data(WeightView *weight, Sizes sizes)
{
    const Type *type = &weight->data->type;
    int64_t dims[MAX_RANK] = {0};
    weight->is_transposed |= sizes == SIZES_K_BY_N && !attr_int(weight->node, "transB", 0);
    if (type->rank < 2)
        return;
    weight->stack_rank = type->rank - 2;
    if (!read_fixed_shape(type, dims) || count_elements(type->rank, dims) < 0)
        return;
    weight->stack_size = count_elements(weight->stack_rank, dims);
    if (sizes == SIZES_UNKNOWN || (weight->is_quantized && weight->bits < 1))
        return;
    int64_t rows = dims[type->rank - 2], columns = dims[type->rank - 1];
    if (weight->is_quantized) /* an element may hold several codes */
        columns = columns * dtype_bits(type->dtype) / weight->bits;
    weight->has_sizes = true;
    weight->n = weight->is_transposed ? columns : rows;
    weight->k = weight->is_transposed ? rows : columns;
}

static WeightView view_by(const Node *node, const Signature *signature)
{
    if (!signature)
        return (WeightView){.use = WEIGHT_NONE};
    WeightView weight = {
        .node = node,
        .use = signature->use,
        .data = operand_at(node, signature->data),
        .scales = operand_at(node, signature->scales),
        .zero_points = operand_at(node, signature->zero_points),
        .global_scale = operand_at(node, signature->global_scale),
        .group_index = operand_at(node, signature->group_index),
        .input_scale = operand_at(node, signature->input_scale),
        .bias = operand_at(node, signature->bias),
        .is_prepacked = signature->is_prepacked || attr_int(node, "weight_prepacked", 0) != 0,
        .is_quantized = signature->codes != CODES_NONE,
    };
    if (weight.is_quantized) {
        read_codes(&weight, signature);
        weight.block_size = attr_int(node, "block_size", signature->default_block_size);
        weight.block_axis = signature->block_axis
                                ? attr_int(node, signature->block_axis, DEFAULT_BLOCK_AXIS)
                                : DEFAULT_BLOCK_AXIS;
    }
    if (signature->sizes == SIZES_IN_ATTRIBUTES) {
        weight.has_sizes = true;
        weight.n = attr_int(node, "N", 0);
        weight.k = attr_int(node, "K", 0);
        weight.stack_size = 1;
    } else if (weight.data) {
        read_sizes_from_data(&weight, signature->sizes);
    }
    return weight;
}

WeightView view_weight(const Node *node)
{
    return view_weight_at(node, 0);
}

int weight_count(const Node *node)
{
    int count = 0;
    while (signature_of(node->op, count))
        count++;
    return count;
}

WeightView view_weight_at(const Node *node, int index)
{
    return view_by(node, signature_of(node->op, index));
}

WeightView view_named_weight(const Node *node)
{
    return view_named_weight_at(node, 0);
}

WeightView view_named_weight_at(const Node *node, int index)
{
    return view_by(node, signature_of(named_op(node), index));
}

WeightView view_dequantizer(const Node *node)
{
    return view_by(node, signature_of(OP_DequantizeLinear, 0));
}

/* Lowering writes Transpose(Slice(Cast(DequantizeLinear(codes, scales)))), and for FP4 the scales
 * as Mul(Cast(scales), global scale). */
WeightView view_stored_codes(const WeightView *weight)
{
    Value *matrix = weight->data ? unprepared(weight->data) : NULL;
    const Node *slice = made_by(matrix, OP_Slice);
    if (slice)
        matrix = unprepared(input(slice, 0));
    const Node *dequantizer = made_by(matrix, OP_DequantizeLinear);
    if (!dequantizer || !input(dequantizer, 0)->tensor)
        return (WeightView){.use = WEIGHT_NONE};

    WeightView stored = view_weight(dequantizer);
    const Node *mul = made_by(stored.scales, OP_Mul);
    if (mul && stored.code_dtype == F4E2M1) {
        stored.scales = unprepared(input(mul, 0));
        stored.global_scale = input(mul, 1);
    }
    return stored;
}

bool is_float_matmul(const WeightView *weight)
{
    return weight->use == WEIGHT_MULTIPLIED && !weight->is_quantized &&
           signature_of(named_op(weight->node), 0)->sizes == SIZES_K_BY_N;
}

bool is_block_quantized_matmul(const WeightView *weight)
{
    return weight->use == WEIGHT_MULTIPLIED && weight->scales && op_is(weight->node->op, IS_MATMUL);
}
