#include "model/projection.h"

#include "shapes/call.h"
#include "weights/rearrange.h"

static bool is_bias_vector(const Value *value, int64_t outputs)
{
    const Tensor *bias = weight_of(value);
    return bias && bias->rank == 1 && bias->dims[0] == outputs && tensor_has_axes(bias);
}

Bias find_bias(const WeightView *weight)
{
    Value *result = output(weight->node, 0);
    const Node *add = sole_reader(result);
    if (!weight->bias && weight->has_sizes && add && add->op == OP_Add &&
        add->graph == weight->node->graph) {
        Value *addend = input(add, 0) == result ? input(add, 1) : input(add, 0);
        if (is_bias_vector(addend, weight->n))
            return (Bias){.value = addend, .result = output(add, 0)};
    }
    return (Bias){.value = weight->bias, .result = result};
}

/* Whether a Gemm or a FusedMatMul does no more than a MatMul could, transB aside. */
static bool has_plain_attributes(const Node *node)
{
    return !attr_int(node, "transA", 0) && !attr_int(node, "transBatchA", 0) &&
           !attr_int(node, "transBatchB", 0) && attr_float(node, "alpha", 1) == 1 &&
           attr_float(node, "beta", 1) == 1;
}

static bool read_float_weight(Projection *projection)
{
    const WeightView *view = &projection->view;
    if (!has_plain_attributes(projection->matmul) || !is_single_matrix(view))
        return false;
    projection->is_stored_transposed = view->is_transposed;
    const Node *transpose = made_by(view->data, OP_Transpose);
    if (transpose) {
        int64_t perm[MAX_RANK];
        if (!perm_of((Call){.node = transpose}, perm) || perm[0] != 1)
            return false;
        projection->stored = input(transpose, 0);
        projection->is_stored_transposed = !view->is_transposed;
    }
    const Tensor *stored = weight_of(projection->stored);
    if (!stored || !tensor_has_axes(stored))
        return false;
    Arena *arena = &projection->matmul->graph->model->arena;
    projection->weight =
        projection->is_stored_transposed ? tensor_matrix_transpose(arena, stored) : stored;
    return true;
}

bool projection_at(Node *node, Projection *projection)
{
    WeightView view = view_weight(node);
    if (!is_float_matmul(&view) && node->op != OP_MatMulNBits)
        return false;
    *projection = (Projection){
        .matmul = node, .view = view, .x = input(node, 0), .stored = view.data, .outputs = view.n};
    if (view.is_quantized ? view.n < 0 || view.n > INT32_MAX : !read_float_weight(projection))
        return false;
    Bias bias = find_bias(&view);
    projection->bias = bias.value;
    projection->result = bias.result;
    return !bias.value || is_bias_vector(bias.value, view.n);
}

bool owns_weight(const Projection *projection)
{
    return is_read_once(projection->stored) && sole_reader(projection->view.data);
}
