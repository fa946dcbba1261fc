#include "model/projection.h"

#include "shapes/call.h"
#include "weights/rearrange.h"

const Tensor *weight_of(const Value *value)
{
    const Node *concat = made_by(value, OP_Concat);
    if (!concat || axis_of((Call){.node = concat}, 0) != 0)
        return constant_of(value);
    Arena *arena = &value->graph->model->arena;
    Tensors parts = {0};
    for (int i = 0; i < concat->input_count; i++) {
        const Tensor *part = constant_of(input(concat, i));
        if (!part || !tensor_has_axes(part))
            return NULL;
        PUSH(arena, &parts, part);
    }
    return tensor_concat(arena, parts, 0);
}

static bool read_float_weight(Projection *projection)
{
    const Node *node = projection->matmul, *transpose = made_by(input(node, 1), OP_Transpose);
    int64_t perm[MAX_RANK];
    if (attr_int(node, "transA", 0) || attr_int(node, "transBatchA", 0) ||
        attr_int(node, "transBatchB", 0) || attr_float(node, "alpha", 1) != 1 ||
        attr_float(node, "beta", 1) != 1 || input(node, 1)->type.rank != 2 ||
        (transpose && !(perm_of((Call){.node = transpose}, perm) && perm[0] == 1)))
        return false;
    projection->stored = transpose ? input(transpose, 0) : input(node, 1);
    projection->is_stored_transposed = (transpose != NULL) == (attr_int(node, "transB", 0) != 0);
    const Tensor *stored = weight_of(projection->stored);
    if (!stored || !tensor_has_axes(stored))
        return false;
    projection->weight = projection->is_stored_transposed
                             ? tensor_matrix_transpose(&node->graph->model->arena, stored)
                             : stored;
    projection->outputs = projection->weight->dims[0];
    return true;
}

static const Tensor *bias_in(const Value *value, const Projection *projection)
{
    const Tensor *bias = weight_of(value);
    return bias && bias->rank == 1 && bias->dims[0] == projection->outputs && tensor_has_axes(bias)
               ? bias
               : NULL;
}

bool take_in_bias(Projection *projection)
{
    const Node *add = sole_reader(projection->result);
    if (add && add->op == OP_Add && add->graph == projection->matmul->graph) {
        projection->bias = bias_in(input(add, input(add, 0) == projection->result), projection);
        projection->result = projection->bias ? output(add, 0) : projection->result;
    }
    return projection->bias;
}

bool projection_at(Node *node, Projection *projection)
{
    if (node->op != OP_MatMul && node->op != OP_FusedMatMul && node->op != OP_Gemm &&
        node->op != OP_MatMulNBits)
        return false;
    *projection = (Projection){.matmul = node,
                               .x = input(node, 0),
                               .result = output(node, 0),
                               .stored = input(node, 1),
                               .outputs = attr_int(node, "N", 0)};
    if (node->op == OP_MatMulNBits ? projection->outputs < 0 || projection->outputs > INT32_MAX
                                   : !read_float_weight(projection))
        return false;
    const Value *own_bias = input(node, node->op == OP_MatMulNBits ? NBITS_BIAS : 2);
    if (own_bias)
        return (projection->bias = bias_in(own_bias, projection));
    take_in_bias(projection);
    return true;
}

Value *bias_value(const Projection *projection)
{
    const Node *node = projection->matmul, *add = projection->result->producer;
    return add != node ? input(add, input(add, 0) == output(node, 0))
                       : input(node, node->op == OP_MatMulNBits ? NBITS_BIAS : 2);
}

bool is_read_once(const Value *weight)
{
    const Node *concat = made_by(weight, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        if (!sole_reader(input(concat, i)))
            return false;
    return sole_reader(weight);
}

bool owns_weight(const Projection *projection)
{
    return is_read_once(projection->stored) && sole_reader(input(projection->matmul, 1));
}
