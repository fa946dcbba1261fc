#include "model/constant.h"

#include "shapes/call.h"
#include "weights/rearrange.h"

#include <inttypes.h>

enum { LONGEST_CHAIN = 8 }; /* of nodes that prepare a weight */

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

bool is_read_once(const Value *weight)
{
    const Node *concat = made_by(weight, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        if (!sole_reader(input(concat, i)))
            return false;
    return sole_reader(weight) != NULL;
}

bool is_weight_preparation(const Node *node)
{
    return node && (node->op == OP_Cast || node->op == OP_CastLike || node->op == OP_Transpose ||
                    op_is(node->op, RESHAPES));
}

Value *unprepared(Value *value)
{
    for (int i = 0; i < LONGEST_CHAIN && is_weight_preparation(value->producer); i++)
        value = input(value->producer, 0);
    return value;
}

Value *constant_source(Value *operand)
{
    Value *source = unprepared(operand);
    const Node *concat = made_by(source, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        if (!input(concat, i) || !unprepared(input(concat, i))->tensor)
            return NULL;
    return concat || source->tensor ? source : NULL;
}

bool read_fixed_shape(const Type *type, int64_t dims[MAX_RANK])
{
    if (type->rank == UNKNOWN_RANK || type->rank > MAX_RANK)
        return false;
    for (int i = 0; i < type->rank; i++) {
        if (!dim_is_number(type->dims[i]))
            return false;
        dims[i] = type->dims[i].constant;
    }
    return true;
}

const char *original_name(const Value *weight)
{
    while (weight->derived_from && !weight->slice)
        weight = weight->derived_from;
    return weight->slice ? expert_name(weight->derived_from, weight->slice - 1) : weight->name;
}

const char *expert_name(const Value *stack, int64_t index)
{
    while (stack->derived_from && !stack->stacked_from.count)
        stack = stack->derived_from;
    return stack->stacked_from.count
               ? original_name(stack->stacked_from.at[index])
               : arena_printf(&stack->graph->model->arena, "%s[%" PRId64 "]", stack->name, index);
}
