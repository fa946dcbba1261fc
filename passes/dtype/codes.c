#include "passes/dtype/codes.h"

#include "eval/evaluate.h"
#include "model/weight.h"

#include <math.h>

enum { LONGEST_READ = 1 << 16 };        /* elements */
enum { FARTHEST_INTEGER_OPERATOR = 4 }; /* nodes */
enum { LARGEST_E5M2 = 57344, LARGEST_E4M3 = 448 };

/* The largest absolute element of a small integer constant; else `limit`. */
static double largest_element(const Value *value, double limit)
{
    const Tensor *tensor = constant_of(value);
    if (!tensor || tensor_count(tensor) > LONGEST_READ)
        return limit;
    Arena scratch = {0};
    void *bytes = arena_alloc(&scratch, tensor->size, 1);
    Error ignored; /* the writer meets it again, and reports it */
    double largest = limit;
    if (tensor_load(tensor, bytes, &ignored)) {
        largest = 0;
        for (size_t i = 0; i < (size_t)tensor_count(tensor); i++)
            largest = fmax(largest, fabs((double)number_load(tensor->dtype, bytes, i).i));
    }
    arena_free(&scratch);
    return largest;
}

double largest_code(const Node *dequantizer)
{
    WeightView weight = view_dequantizer(dequantizer);
    if (weight.code_dtype == F8E5M2 || weight.code_dtype == F8E5M2UZ)
        return LARGEST_E5M2;
    if (weight.code_dtype == F8E4M3 || weight.code_dtype == F8E4M3UZ)
        return LARGEST_E4M3;
    double range = ldexp(1, (int)weight.bits);
    /* Narrow codes fill their range. Wide ones, such as a bias's, use little of it. */
    if (weight.bits <= 8)
        return range;
    double zero_point = weight.zero_points ? largest_element(weight.zero_points, range) : 0;
    return fmin(range, largest_element(weight.data, range) + zero_point);
}

static bool comes_from_integer_sums(const Value *value, int steps)
{
    const Node *node = value->producer;
    if (!node || steps == 0)
        return false;
    if (node->op == OP_Add)
        return comes_from_integer_sums(input(node, 0), steps - 1) ||
               comes_from_integer_sums(input(node, 1), steps - 1);
    if (node->op == OP_Cast || only_moves(node->op))
        return comes_from_integer_sums(input(node, 0), steps - 1);
    return node->op == OP_MatMulInteger || node->op == OP_ConvInteger;
}

bool holds_unscaled_sums(const Value *value)
{
    return comes_from_integer_sums(value, FARTHEST_INTEGER_OPERATOR);
}
