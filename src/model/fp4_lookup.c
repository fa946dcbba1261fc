#include "model/fp4_lookup.h"

#include "abi/format.h"
#include "quant/minifloat.h"
#include "shapes/call.h"
#include "weights/compare.h"

enum { E2M1_CODES = 16, CODE_BYTES = E2M1_CODES * E2M1_CODES, CODES_PER_BYTE = 2 };

const Tensor *fp4_code_values(Arena *arena)
{
    float(*pairs)[CODES_PER_BYTE] = arena_alloc(arena, CODE_BYTES, sizeof *pairs);
    for (int byte = 0; byte < CODE_BYTES; byte++) {
        pairs[byte][0] = small_float_value(F4E2M1, (uint8_t)(byte % E2M1_CODES));
        pairs[byte][1] = small_float_value(F4E2M1, (uint8_t)(byte / E2M1_CODES));
    }
    return tensor_in_memory(arena, F32, 2, (int64_t[]){CODE_BYTES, CODES_PER_BYTE}, pairs);
}

const Tensor *fp4_scale_values(Arena *arena)
{
    int count = E4M3.top + 1;
    float *values = NEW(arena, float, (size_t)count);
    for (int code = 0; code < count; code++)
        values[code] = small_float_value(F8E4M3, (uint8_t)code);
    return tensor_in_memory(arena, F32, 2, (int64_t[]){count, 1}, values);
}

typedef const Tensor *ValueTable(Arena *arena);

static bool holds(const Value *constant, ValueTable *make_table)
{
    Arena scratch = {0};
    Error ignored = {0};
    bool is_equal = false;
    bool was_read =
        constant_of(constant) && tensors_equal(constant_of(constant), make_table(&scratch),
                                               &(Workers){.threads = 1}, &is_equal, &ignored);
    arena_free(&scratch);
    return was_read && is_equal;
}

static Node *row_gather_of(const Value *value)
{
    Node *gather = made_by(value, OP_Gather);
    return gather && attr_int(gather, "axis", 0) == 0 ? gather : NULL;
}

/* Gather(numbers, Cast(Gather(bytes, indices))): the inner Gather, or NULL. */
static const Node *bytes_decoded_as(const Value *value, ValueTable *numbers)
{
    const Node *outer = row_gather_of(value);
    const Node *cast = outer ? made_by(input(outer, 1), OP_Cast) : NULL;
    const Node *inner = cast ? row_gather_of(input(cast, 0)) : NULL;
    const Tensor *bytes = inner ? constant_of(input(inner, 0)) : NULL;
    bool is_such =
        bytes && bytes->dtype == U8 && bytes->rank == 2 && holds(input(outer, 0), numbers);
    return is_such ? inner : NULL;
}

bool is_fp4_decoding(const Node *node)
{
    return bytes_decoded_as(output(node, 0), fp4_code_values) ||
           bytes_decoded_as(output(node, 0), fp4_scale_values);
}

/* The result of the one node that reads a value, if that is an `op`. */
static Value *after(const Value *value, Op op)
{
    const Node *reader = value ? sole_reader(value) : NULL;
    return reader && reader->op == op ? output(reader, 0) : NULL;
}

/* Whether a value has the axes of the indices, and then `count` more with these sizes. */
static bool has_row_shape(const Value *value, const Value *indices, int count, const int64_t *sizes)
{
    int rank = indices->type.rank;
    if (rank == UNKNOWN_RANK || value->type.rank != rank + count)
        return false;
    for (int axis = 0; axis < rank + count; axis++)
        if (!dim_equal(value->type.dims[axis],
                       axis < rank ? indices->type.dims[axis] : dim_of(sizes[axis - rank])))
            return false;
    return true;
}

Value *view_fp4_lookup(const Node *node, WeightView *table)
{
    Value *values = after(after(output(node, 0), OP_Cast), OP_Gather);
    Value *blocks = after(values, OP_Reshape), *scaled = after(blocks, OP_Mul);
    Value *rows = after(scaled, OP_Reshape);
    if (!rows || bytes_decoded_as(values, fp4_code_values) != node)
        return NULL;
    /* Clean-up removes a global scale of 1. */
    Value *scales = input(scaled->producer, 1);
    const Node *product = made_by(scales, OP_Mul);
    const Node *scale_lookup =
        bytes_decoded_as(product ? input(product, 0) : scales, fp4_scale_values);
    Value *indices = input(node, 1), *global_scale = product ? input(product, 1) : NULL;
    const int64_t *dims = input(node, 0)->tensor->dims, k = dims[1] * CODES_PER_BYTE;
    if (!scale_lookup || input(scale_lookup, 1) != indices ||
        (global_scale && !scalar_of(global_scale, &(double){0})) ||
        !has_row_shape(blocks, indices, 2, (int64_t[]){k / FP4_BLOCK_SIZE, FP4_BLOCK_SIZE}) ||
        !has_row_shape(rows, indices, 1, &k))
        return NULL;
    *table = (WeightView){.node = node,
                          .use = WEIGHT_LOOKED_UP,
                          .data = input(node, 0),
                          .scales = input(scale_lookup, 0),
                          .global_scale = global_scale,
                          .has_sizes = true,
                          .n = dims[0],
                          .k = k,
                          .stack_size = 1,
                          .is_quantized = true,
                          .bits = dtype_bits(F4E2M1),
                          .code_dtype = F4E2M1,
                          .block_size = FP4_BLOCK_SIZE,
                          .block_axis = 1};
    return rows;
}
