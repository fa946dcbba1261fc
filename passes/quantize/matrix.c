#include "passes/quantize/matrix.h"

#include "shapes/call.h"
#include "weights/convert.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

enum { LONGEST_CHAIN = 8 };

static bool is_cast(const Node *node)
{
    return node->op == OP_Cast || node->op == OP_CastLike;
}

bool prepares_weight(const Node *node)
{
    return node && (is_cast(node) || node->op == OP_Transpose || op_is(node->op, RESHAPES));
}

Value *unprepared(Value *value)
{
    for (int i = 0; i < LONGEST_CHAIN && prepares_weight(value->producer); i++)
        value = input(value->producer, 0);
    return value;
}

static bool is_quantizable(Dtype dtype)
{
    return dtype == F32 || dtype == F16 || dtype == BF16;
}

static const Tensor *obstructed(Matrix *matrix, const char *obstacle)
{
    matrix->obstacle = obstacle;
    return NULL;
}

static const Tensor *reshaped(Matrix *matrix, const Tensor *tensor, int rank, const int64_t *dims)
{
    tensor = tensor_reshape(&matrix->source->graph->model->arena, tensor, rank, dims);
    return tensor ? tensor : obstructed(matrix, "it is reshaped after being rearranged");
}

/* What a node that prepares a weight makes of it. */
static const Tensor *prepared(Matrix *matrix, const Node *node, const Tensor *tensor)
{
    Arena *arena = &node->graph->model->arena;
    const Type *type = &output(node, 0)->type;
    if (is_cast(node))
        return is_quantizable(type->dtype)
                   ? tensor_convert(arena, tensor, type->dtype, matrix->source->name)
                   : obstructed(matrix, "the format does not take the type that it is cast to");
    int64_t dims[MAX_RANK];
    if (node->op == OP_Transpose)
        return perm_of((Call){.node = node}, dims)
                   ? tensor_transpose(arena, tensor, dims)
                   : obstructed(matrix, "its Transpose does not fit it");
    bool is_fixed = type->rank != UNKNOWN_RANK;
    for (int i = 0; i < type->rank; i++) {
        is_fixed = is_fixed && dim_is_number(type->dims[i]);
        dims[i] = type->dims[i].constant;
    }
    return is_fixed ? reshaped(matrix, tensor, type->rank, dims)
                    : obstructed(matrix, "its shape is set at run time");
}

static const Tensor *content_of(Matrix *matrix, Value *value);

static const Tensor *joined(Matrix *matrix, const Node *concat)
{
    Arena *arena = &concat->graph->model->arena;
    Tensors parts = {0};
    for (int i = 0; i < concat->input_count; i++) {
        const Tensor *part = content_of(matrix, input(concat, i));
        if (!part)
            return NULL;
        PUSH(arena, &parts, part);
    }
    int axis = axis_of((Call){.node = concat}, 0);
    const Tensor *whole = axis < 0 ? NULL : tensor_concat(arena, parts, axis);
    return whole ? whole : obstructed(matrix, "its parts do not fit together");
}

/* For a value that is_made_of_constants(). */
static const Tensor *content_of(Matrix *matrix, Value *value)
{
    matrix->is_excluded |= stays_float(matrix->exclusions, value);
    if (value->as_input)
        return obstructed(matrix, "it is overridable, being a graph input");
    if (value->tensor)
        return is_quantizable(value->tensor->dtype) && tensor_has_axes(value->tensor) &&
                       value->tensor->size
                   ? value->tensor
                   : obstructed(matrix, "the format does not take its type or its shape");
    if (made_by(value, OP_Concat))
        return joined(matrix, value->producer);
    const Tensor *operand = content_of(matrix, input(value->producer, 0));
    return operand ? prepared(matrix, value->producer, operand) : NULL;
}

static bool is_made_of_constants(const Value *source)
{
    const Node *concat = made_by(source, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        if (!input(concat, i) || !unprepared(input(concat, i))->tensor)
            return false;
    return concat || source->tensor;
}

bool read_matrix(const Exclusions *exclusions, Value *operand, Matrix *matrix)
{
    *matrix = (Matrix){.exclusions = exclusions, .source = unprepared(operand)};
    if (!is_made_of_constants(matrix->source))
        return false;
    const Tensor *tensor = content_of(matrix, operand);
    if (!tensor)
        return true;
    matrix->rank = tensor->rank;
    if (tensor->rank < 2)
        matrix->obstacle = "it is not a matrix";
    else if (count_elements(tensor->rank - 2, tensor->dims) != 1)
        matrix->obstacle = "it is a stack of matrices";
    else if (tensor->rank > 2)
        matrix->tensor = reshaped(matrix, tensor, 2, tensor->dims + tensor->rank - 2);
    else
        matrix->tensor = tensor;
    return true;
}
