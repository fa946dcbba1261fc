/* ONNX Runtime's quantized operators as DequantizeLinear of the same bytes. */
#include "lower/lowerings.h"

#include "weights/rearrange.h"

#include <string.h>

/* A weight [rows, length], in blocks along its rows. */
typedef struct Blocked {
    Value *codes, *scales, *zeros;
    Dtype dtype; /* of a code */
    int64_t rows, length, block, blocks;
} Blocked;

/* MatMulNBits pads each row of zero points to a whole byte; DequantizeLinear does not. */
static bool read_zero_run(const void *context, uint64_t offset, char *out, size_t size, Error *err)
{
    const Blocked *weight = context;
    unsigned bits = dtype_bits(weight->dtype);
    if (!weight->zeros) {
        memset(out, bits == 4 ? 0x88 : 0x80, size);
        return true;
    }
    const Tensor *padded = weight->zeros->tensor;
    uint64_t blocks = (uint64_t)weight->blocks, row_size = (blocks + 1) / 2;
    uint64_t first = 2 * offset / blocks,
             end = MIN(2 * (offset + size), blocks * (uint64_t)weight->rows);
    Arena arena = {0};
    const Tensor *flat = tensor_view(&arena, padded, U8, 1, &(int64_t){(int64_t)padded->size});
    flat = tensor_rows(&arena, flat, (int64_t)(first * row_size),
                       (int64_t)(((end - 1) / blocks + 1 - first) * row_size));
    uint8_t *in = arena_alloc(&arena, flat->size, 1);
    bool ok = tensor_load(flat, in, err);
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

/* NULL if the constant does not have that size. */
static Value *emit_view(Rewriter *rw, const Value *constant, Dtype dtype, int64_t rows,
                        int64_t columns)
{
    const Tensor *tensor = constant->tensor;
    const int64_t dims[] = {rows, columns};
    if (count_elements(2, dims) < 1 ||
        tensor->size != ((uint64_t)(rows * columns) * dtype_bits(dtype) + 7) / 8)
        return NULL;
    if (tensor->dtype == dtype && tensor->rank == 2 && tensor->dims[0] == rows)
        return (Value *)constant;
    void **slot = map_slot(&rw->shared, &constant, sizeof(const Value *));
    return *slot ? *slot
                 : (*slot = emit_weight(rw, constant->name,
                                        tensor_view(&rw->model->arena, tensor, dtype, 2, dims)));
}

static Value *emit_zeros(Rewriter *rw, const Blocked *weight)
{
    Arena *arena = &rw->model->arena;
    if (weight->zeros && (weight->dtype == U8 || weight->blocks % 2 == 0))
        return emit_view(rw, weight->zeros, weight->dtype, weight->rows, weight->blocks);
    if (weight->zeros &&
        weight->zeros->tensor->size != (uint64_t)(weight->rows * ((weight->blocks + 1) / 2)))
        return NULL;
    return emit_weight(rw, "zero_points",
                       tensor_computed(arena, weight->dtype, 2,
                                       (int64_t[]){weight->rows, weight->blocks}, read_zeros,
                                       arena_copy(arena, weight, 1, sizeof *weight)));
}

static bool read_operands(const Node *node, Blocked *weight)
{
    bool is_lookup = node->op == OP_GatherBlockQuantized;
    bool is_affine = is_lookup || node->op == OP_MatMulNBits;
    Value *codes = input(node, is_lookup ? 0 : 1);
    codes = made_by(codes, OP_Reshape) ? input(codes->producer, 0) : codes;
    int64_t bits = is_affine ? attr_int(node, "bits", 4) : node->op == OP_MatMulFp4 ? 4 : 8;
    *weight = (Blocked){codes, input(node, 2), is_affine ? input(node, 3) : NULL,
                        is_affine   ? (bits == 4 ? U4 : U8)
                        : bits == 4 ? F4E2M1
                                    : F8E4M3,
                        .block = attr_int(node, "block_size", node->op == OP_MatMulFp4 ? 16 : 128)};
    const Tensor *tensor = constant_of(codes);
    if (!tensor || !tensor->size || tensor->rank < 2 || dtype_bits(tensor->dtype) != 8 ||
        !constant_of(weight->scales) || weight->block < 1 || (bits != 4 && bits != 8) ||
        (weight->zeros && !(constant_of(weight->zeros) && weight->zeros->type.dtype == U8)))
        return false;
    weight->rows = tensor->dims[0];
    weight->length = (int64_t)tensor->size / weight->rows * 8 / bits;
    weight->blocks = (weight->length - 1) / weight->block + 1;
    return is_lookup ? input(node, 0)->type.rank == 2 && attr_int(node, "gather_axis", 0) == 0 &&
                           attr_int(node, "quantize_axis", 1) != 0
                     : !input(node, node->op == OP_MatMulFp8   ? FP8_INPUT_SCALE
                                    : node->op == OP_MatMulFp4 ? FP4_INPUT_SCALE
                                                               : NBITS_GROUPS) &&
                           !attr_int(node, "weight_prepacked", 0);
}

static Value *emit_dequantized(Rewriter *rw, const Blocked *weight)
{
    bool is_fp4 = weight->dtype == F4E2M1, is_affine = weight->dtype == U4 || weight->dtype == U8;
    Value *codes = emit_view(rw, weight->codes, weight->dtype, weight->rows, weight->length);
    Value *scales = emit_view(rw, weight->scales, is_fp4 ? F8E4M3 : weight->scales->type.dtype,
                              weight->rows, weight->blocks);
    Value *zeros = is_affine ? emit_zeros(rw, weight) : NULL;
    if (!codes || !scales || (is_affine && !zeros))
        return NULL;
    if (is_fp4)
        scales = APPLY(Mul, emit_cast(rw, scales, F32), input(rw->root, FP4_FACTOR));
    return emit(rw, OP_DequantizeLinear, IN(codes, scales, zeros),
                ATTRS(INT(axis, 1), INT(block_size, weight->block)));
}

const char *lower_quantized(Rewriter *rw)
{
    Node *node = rw->root;
    Blocked weight;
    if (!read_operands(node, &weight))
        return "only constant 4- and 8-bit weights in the plain layout can be";
    if (opset_of(rw) < opset_for_lowering(&rw->settings->target, node) ||
        !target_can(&rw->settings->target, CAN_DEQUANTIZE, weight.dtype))
        return "it has no DequantizeLinear for these weights either, in this opset";
    Value *matrix = emit_dequantized(rw, &weight), *result = output(node, 0);
    if (!matrix)
        return "its scales or zero points do not fit its weight";
    matrix = emit_cast(rw, matrix, result->type.dtype);
    if (node->op == OP_GatherBlockQuantized) {
        replace(result, APPLY(Gather, matrix, input(node, 1)));
        return NULL;
    }
    matrix = emit_transpose(rw, emit_slice(rw, matrix, 1, 0, attr_int(node, "K", weight.length)),
                            INTS(1, 0));
    Value *y = APPLY(MatMul, input(node, 0), matrix),
          *bias = input(node, node->op == OP_MatMulFp8 ? FP8_BIAS : NBITS_BIAS);
    replace(result, bias ? APPLY(Add, y, bias) : y);
    return NULL;
}
