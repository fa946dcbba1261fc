/* ONNX Runtime's quantized operators as DequantizeLinear of the same bytes. */
#include "passes/lower/lowerings.h"

#include "abi/panel.h"
#include "model/projection.h"
#include "weights/rearrange.h"

#include <string.h>

enum { DEFAULT_BITS = 4, RUNTIME_BLOCK = 128 }; /* the operators' defaults */

/* A weight [rows, length], in blocks along its rows. */
typedef struct Blocked {
    Value *codes, *scales, *zeros;
    Dtype dtype; /* of a code */
    int64_t rows, length, block, blocks;
    bool is_packed; /* codes and zero points come as bytes, with each row padded to a whole one */
} Blocked;

/* The recipe for zero points [rows, blocks] without padding. */
typedef struct ZeroPoints {
    const Tensor *padded; /* a vector of bytes with two each; NULL for the default, 2^(bits - 1) */
    Dtype dtype;
    uint64_t rows, blocks;
} ZeroPoints;

static bool read_zero_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const ZeroPoints *zeros = context;
    if (!zeros->padded) {
        memset(out, zeros->dtype == U4 ? 0x88 : 0x80, size);
        return true;
    }
    uint64_t blocks = zeros->blocks, row_size = (blocks + 1) / 2;
    uint64_t first = 2 * offset / blocks, end = MIN(2 * (offset + size), blocks * zeros->rows);
    Arena arena = {0};
    const Tensor *rows = tensor_rows(&arena, zeros->padded, (int64_t)(first * row_size),
                                     (int64_t)(((end - 1) / blocks + 1 - first) * row_size));
    uint8_t *in = arena_alloc(&arena, rows->size, 1);
    bool ok = tensor_load(rows, in, err);
    memset(out, 0, size);
    for (uint64_t i = 2 * offset; ok && i < end; i++) {
        int zero = in[(i / blocks - first) * row_size + i % blocks / 2] >> i % blocks % 2 * 4 & 0xf;
        out[i / 2 - offset] = (char)(out[i / 2 - offset] | zero << i % 2 * 4);
    }
    arena_free(&arena);
    return ok;
}

static bool read_zeros(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, read_zero_run, tensor->context, err);
}

/* Operators that read one constant the same way share what is made of it. */
static void **slot_for_view(Rewriter *rw, const Value *constant, Dtype dtype, const int64_t dims[2])
{
    const int64_t key[] = {constant->id, dtype, dims[0], dims[1]};
    return map_slot(&rw->shared, key, sizeof key);
}

/* NULL if the constant does not have that size. */
static Value *emit_view(Rewriter *rw, Value *constant, Dtype dtype, int64_t rows, int64_t columns)
{
    const Tensor *tensor = weight_of(constant);
    const int64_t dims[] = {rows, columns};
    if (count_elements(2, dims) < 1 ||
        tensor->size != ((uint64_t)(rows * columns) * dtype_bits(dtype) + 7) / 8)
        return NULL;
    if (tensor->dtype == dtype && tensor->rank == 2 && tensor->dims[0] == rows &&
        tensor->dims[1] == columns)
        return constant;
    void **slot = slot_for_view(rw, constant, dtype, dims);
    if (!*slot)
        *slot = emit_weight_beside(constant, constant->name,
                                   tensor_view(&rw->model->arena, tensor, dtype, 2, dims));
    return *slot;
}

/* NULL if they do not fit the weight. */
static Value *emit_zeros(Rewriter *rw, const Blocked *weight)
{
    Arena *arena = &rw->model->arena;
    if (weight->zeros && (!weight->is_packed || weight->dtype == U8 || weight->blocks % 2 == 0))
        return emit_view(rw, weight->zeros, weight->dtype, weight->rows, weight->blocks);
    ZeroPoints *zeros = NEW(arena, ZeroPoints, 1);
    *zeros = (ZeroPoints){
        .dtype = weight->dtype, .rows = (uint64_t)weight->rows, .blocks = (uint64_t)weight->blocks};
    if (weight->zeros) {
        const Tensor *padded = weight_of(weight->zeros);
        int64_t size = weight->rows * divide_up(weight->blocks, 2);
        if (padded->size != (uint64_t)size)
            return NULL;
        zeros->padded = tensor_view(arena, padded, U8, 1, &size);
    }
    const int64_t dims[] = {weight->rows, weight->blocks};
    return emit_weight(rw, "zero_points",
                       tensor_computed(arena, weight->dtype, 2, dims, read_zeros, zeros));
}

/* These read what one operator's attributes and further inputs say of its weight. They return NULL,
 * or what DequantizeLinear cannot do. */

static const char *read_bits(const Node *node, Blocked *weight)
{
    int64_t bits = attr_int(node, "bits", DEFAULT_BITS);
    weight->dtype = bits == 4 ? U4 : U8;
    weight->is_packed = true;
    return bits == 4 || bits == 8 ? NULL : "its codes have neither 4 nor 8 bits";
}

/* accuracy_level is only the least that is allowed. */
static const char *read_nbits(const Node *node, Blocked *weight)
{
    int64_t inputs = attr_int(node, "K", 0);
    weight->zeros = input(node, NBITS_ZERO_POINTS);
    weight->rows = attr_int(node, "N", 0);
    weight->block = attr_int(node, "block_size", 0);
    if (input(node, NBITS_GROUPS))
        return "its inputs are assigned to blocks by g_idx";
    if (attr_int(node, "weight_prepacked", 0))
        return "its weight is prepacked for another kernel";
    if (MIN(inputs, weight->block) < 1 || MAX(inputs, weight->block) > LARGEST_SIZE)
        return "its K or its block size is not between 1 and 2^30";
    weight->length = divide_up(inputs, weight->block) * weight->block;
    return read_bits(node, weight);
}

/* The sizes of codes that are a matrix, whose elements may hold two codes each. */
static const char *read_sizes(const Type *codes, Blocked *weight)
{
    if (codes->rank != 2 || !dim_is_number(codes->dims[0]) || !dim_is_number(codes->dims[1]))
        return "its weight is not a matrix";
    weight->rows = codes->dims[0].constant;
    weight->length = codes->dims[1].constant * dtype_bits(codes->dtype) / dtype_bits(weight->dtype);
    return NULL;
}

static const char *read_table(const Node *node, Blocked *weight)
{
    const Type *codes = &input(node, 0)->type;
    int64_t rows_axis = attr_int(node, "gather_axis", 0);
    int64_t blocks_axis = attr_int(node, "quantize_axis", 1);
    weight->zeros = input(node, 3);
    weight->dtype = codes->dtype;
    weight->block = attr_int(node, "block_size", RUNTIME_BLOCK);
    if (codes->dtype != U8 && codes->dtype != U4 && codes->dtype != I4)
        return "its table is not of integers";
    const char *obstacle = codes->dtype == U8 ? read_bits(node, weight) : NULL;
    if (obstacle || (obstacle = read_sizes(codes, weight)))
        return obstacle;
    bool is_by_rows = wrap_axis(&rows_axis, 2) && rows_axis == 0 && wrap_axis(&blocks_axis, 2) &&
                      blocks_axis == 1;
    return is_by_rows ? NULL : "it does not look up rows that are quantized along their length";
}

static const char *read_floats(const Node *node, Blocked *weight)
{
    bool is_fp4 = node->op == OP_MatMulFp4;
    weight->dtype = is_fp4 ? F4E2M1 : F8E4M3;
    weight->block = attr_int(node, "block_size", is_fp4 ? FP4_BLOCK : RUNTIME_BLOCK);
    if (input(node, is_fp4 ? FP4_INPUT_SCALE : FP8_INPUT_SCALE))
        return "it has a scale for quantizing its activations";
    return read_sizes(&input(node, 1)->type, weight);
}

/* A weight that a lookup and a product share has a Reshape before one of them. */
static Value *before_reshape(Value *value)
{
    return value->producer && value->producer->op == OP_Reshape ? input(value->producer, 0) : value;
}

static const char *read_weight(const Node *node, Blocked *weight)
{
    bool is_lookup = node->op == OP_GatherBlockQuantized;
    *weight = (Blocked){.codes = before_reshape(input(node, is_lookup ? 0 : 1)),
                        .scales = before_reshape(input(node, 2))};
    const char *obstacle = is_lookup                    ? read_table(node, weight)
                           : node->op == OP_MatMulNBits ? read_nbits(node, weight)
                                                        : read_floats(node, weight);
    if (obstacle)
        return obstacle;
    if (weight->zeros)
        weight->zeros = before_reshape(weight->zeros);
    const Tensor *codes = weight_of(weight->codes);
    if (!codes || !weight_of(weight->scales) || (weight->zeros && !weight_of(weight->zeros)))
        return "its weight is computed, or the caller may override it";
    if (!codes->size || weight->block < 1)
        return "its weight or its blocks are empty";
    if (weight->zeros && weight->zeros->type.dtype != codes->dtype)
        return "its zero points are floats, which need not be whole numbers";
    weight->blocks = (weight->length - 1) / weight->block + 1;
    return NULL;
}

/* NULL if the parts do not fit the weight's sizes. */
static Value *emit_dequantized(Rewriter *rw, const Blocked *weight)
{
    bool is_fp4 = weight->dtype == F4E2M1, has_zeros = weight->is_packed || weight->zeros;
    Value *codes = emit_view(rw, weight->codes, weight->dtype, weight->rows, weight->length);
    Value *scales = emit_view(rw, weight->scales, is_fp4 ? F8E4M3 : weight->scales->type.dtype,
                              weight->rows, weight->blocks);
    Value *zeros = codes && has_zeros ? emit_zeros(rw, weight) : NULL;
    if (!codes || !scales || (has_zeros && !zeros))
        return NULL;
    if (is_fp4)
        scales = APPLY(Mul, emit_cast(rw, scales, F32), input(rw->root, FP4_FACTOR));
    return emit(rw, OP_DequantizeLinear, IN(codes, scales, zeros),
                ATTRS(INT(axis, 1), INT(block_size, weight->block)));
}

/* The FP4 and FP8 operators take no f32, so they may be left in a type that has no MatMul. */
static Dtype matmul_dtype(const Target *target, Dtype dtype)
{
    bool widens = !target_can(target, CAN_MATMUL, dtype) && target_can(target, CAN_MATMUL, F32);
    return widens ? F32 : dtype;
}

const char *lower_quantized(Rewriter *rw)
{
    Node *node = rw->root;
    const Target *target = &rw->settings->target;
    Blocked weight;
    const char *obstacle = read_weight(node, &weight);
    if (obstacle)
        return obstacle;
    if (opset_of(rw) < opset_for_lowering(target, node) ||
        !target_can(target, CAN_DEQUANTIZE, weight.dtype == I4 ? U4 : weight.dtype))
        return "it has no DequantizeLinear for these weights either, in this opset";
    Value *matrix = emit_dequantized(rw, &weight), *result = output(node, 0);
    if (!matrix)
        return "its codes, scales and zero points do not fit its sizes";
    if (node->op == OP_GatherBlockQuantized) {
        matrix = emit_cast(rw, matrix, result->type.dtype);
        replace(result, APPLY(Gather, matrix, input(node, 1)));
        return NULL;
    }
    Dtype dtype = matmul_dtype(target, result->type.dtype);
    Value *x = emit_cast(rw, input(node, 0), dtype);
    matrix = emit_cast(rw, matrix, dtype);
    matrix = emit_transpose(rw, emit_slice(rw, matrix, 1, 0, attr_int(node, "K", weight.length)),
                            INTS(1, 0));
    Value *y = APPLY(MatMul, x, matrix),
          *bias = input(node, node->op == OP_MatMulFp8 ? FP8_BIAS : NBITS_BIAS);
    if (bias)
        y = APPLY(Add, y, emit_cast(rw, bias, dtype));
    replace(result, emit_cast(rw, y, result->type.dtype));
    return NULL;
}
