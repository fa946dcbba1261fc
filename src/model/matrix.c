#include "model/matrix.h"

#include "model/constant.h"
#include "shapes/call.h"
#include "weights/convert.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

/* The functions that give a tensor give NULL once they have met an obstacle. */
static const Tensor *obstructed(Matrix *matrix, const char *obstacle)
{
    matrix->obstacle = obstacle;
    return NULL;
}

static Arena *arena_of(const Matrix *matrix)
{
    return &matrix->source->graph->model->arena;
}

static const Tensor *reshaped(Matrix *matrix, const Tensor *tensor, int rank, const int64_t *dims)
{
    tensor = tensor_reshape(arena_of(matrix), tensor, rank, dims);
    return tensor ? tensor : obstructed(matrix, "it is reshaped after a Transpose or Concat");
}

/* What a node that prepares a weight makes of it. */
static const Tensor *prepared(Matrix *matrix, const Node *node, const Tensor *tensor)
{
    const Type *type = &output(node, 0)->type;
    int64_t dims[MAX_RANK];
    if (node->op == OP_Transpose) {
        if (!perm_of((Call){.node = node}, dims))
            return obstructed(matrix, "its Transpose does not match its rank");
        return tensor_transpose(arena_of(matrix), tensor, dims);
    }
    if (op_is(node->op, RESHAPES)) {
        if (!read_fixed_shape(type, dims))
            return obstructed(matrix, "its shape is set at run time");
        return reshaped(matrix, tensor, type->rank, dims);
    }
    if (!is_convertible(type->dtype))
        return obstructed(matrix, "the format does not support the type that it is cast to");
    return tensor_convert(arena_of(matrix), tensor, type->dtype, matrix->source->name);
}

static const Tensor *content_of(Matrix *matrix, const Value *value);

static const Tensor *concatenated(Matrix *matrix, const Node *concat)
{
    Tensors parts = {0};
    for (int i = 0; i < concat->input_count; i++) {
        const Tensor *part = content_of(matrix, input(concat, i));
        if (!part)
            return NULL;
        PUSH(arena_of(matrix), &parts, part);
    }
    int axis = axis_of((Call){.node = concat}, 0);
    const Tensor *whole = axis < 0 ? NULL : tensor_concat(arena_of(matrix), parts, axis);
    return whole ? whole : obstructed(matrix, "the shapes of its concatenated parts do not match");
}

/* For a value that has a constant_source(). */
static const Tensor *content_of(Matrix *matrix, const Value *value)
{
    const Tensor *tensor = value->tensor;
    if (value->as_input)
        return obstructed(matrix, "it is a graph input, so the caller may override it");
    if (tensor) {
        if (!is_convertible(tensor->dtype) || !tensor_has_axes(tensor) || !tensor->size)
            return obstructed(matrix, "the format does not support its type or its shape");
        return tensor;
    }
    if (made_by(value, OP_Concat))
        return concatenated(matrix, value->producer);
    tensor = content_of(matrix, input(value->producer, 0));
    return tensor ? prepared(matrix, value->producer, tensor) : NULL;
}

static const Tensor *as_n_by_k(Matrix *matrix, const WeightView *weight, const Tensor *tensor)
{
    if (tensor->rank < 2)
        return obstructed(matrix, "it is not a matrix");
    if (weight->stack_size > 1)
        return obstructed(matrix, STACK_OBSTACLE);
    if (tensor->rank > 2)
        tensor = reshaped(matrix, tensor, 2, tensor->dims + tensor->rank - 2);
    return tensor && weight->is_transposed ? tensor_matrix_transpose(arena_of(matrix), tensor)
                                           : tensor;
}

static void take_operand(Matrix *matrix, const WeightView *weight, const Tensor *operand)
{
    if (operand) {
        matrix->rank = operand->rank;
        matrix->tensor = as_n_by_k(matrix, weight, operand);
    }
}

bool read_matrix(const WeightView *weight, Matrix *matrix)
{
    *matrix = (Matrix){.source = weight->data ? constant_source(weight->data) : NULL};
    if (matrix->source)
        take_operand(matrix, weight, content_of(matrix, weight->data));
    return matrix->source != NULL;
}

bool read_linear_weight(const WeightView *weight, Matrix *matrix)
{
    return is_float_matmul(weight) && read_matrix(weight, matrix) && !matrix->obstacle &&
           matrix->tensor->dims[1] > 1;
}

static const Tensor *prepared_from(Matrix *matrix, const Value *value, const Tensor *content)
{
    if (value == matrix->source)
        return content;
    const Tensor *tensor = prepared_from(matrix, input(value->producer, 0), content);
    return tensor ? prepared(matrix, value->producer, tensor) : NULL;
}

Matrix read_matrix_from(const WeightView *weight, Value *origin, const Tensor *content)
{
    Matrix matrix = {.source = origin};
    take_operand(&matrix, weight, prepared_from(&matrix, weight->data, content));
    return matrix;
}
