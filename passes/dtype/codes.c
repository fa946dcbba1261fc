#include "passes/dtype/codes.h"

#include "eval/evaluate.h"
#include "weights/convert.h"

#include <math.h>

enum { LONGEST_READ = 1 << 16 /* elements */, FARTHEST = 4 /* nodes */ };

/* The largest absolute element of a small integer constant; else `limit`. */
static double largest_element(const Value *value, double limit)
{
    const Tensor *tensor = constant_of(value);
    if (!tensor || tensor_count(tensor) > LONGEST_READ)
        return limit;
    Arena scratch = {0};
    void *bytes = arena_alloc(&scratch, tensor->size, 1);
    bool is_loaded = tensor_load(tensor, bytes, &(Error){.message = ""});
    double largest = is_loaded ? 0 : limit;
    for (size_t i = 0; is_loaded && i < (size_t)tensor_count(tensor); i++)
        largest = fmax(largest, fabs((double)number_load(tensor->dtype, bytes, i).i));
    arena_free(&scratch);
    return largest;
}

double largest_code(const Node *dequantizer)
{
    const Value *codes = input(dequantizer, 0), *zero = input(dequantizer, 2);
    Dtype dtype = codes->type.dtype;
    if (dtype == F8E5M2 || dtype == F8E5M2UZ)
        return 57344;
    if (dtype == F8E4M3 || dtype == F8E4M3UZ)
        return 448;
    double range = ldexp(1, (int)dtype_bits(dtype));
    /* Narrow codes fill their range. Wide ones, such as a bias's, use little of it. */
    if (dtype_bits(dtype) <= 8)
        return range;
    return fmin(range, largest_element(codes, range) + (zero ? largest_element(zero, range) : 0));
}

static bool is_quantized_matmul(const Value *value, int steps)
{
    const Node *node = value->producer;
    if (!node || !steps)
        return false;
    if (node->op == OP_Add)
        return is_quantized_matmul(input(node, 0), steps - 1) ||
               is_quantized_matmul(input(node, 1), steps - 1);
    if (node->op == OP_Cast || only_moves(node->op))
        return is_quantized_matmul(input(node, 0), steps - 1);
    return node->op == OP_MatMulInteger || node->op == OP_ConvInteger;
}

bool holds_unscaled_sums(const Value *value)
{
    return is_quantized_matmul(value, FARTHEST);
}
