#include "attention/privacy.h"

#include "shapes/call.h"

static bool contains(Values values, const Value *value)
{
    EACH (each, values)
        if (*each == value)
            return true;
    return false;
}

static bool may_read(Insides insides, const Node *node)
{
    EACH (reader, insides.readers)
        if (*reader == node)
            return true;
    return op_is(node->op, READS_SHAPE_ONLY) || contains(insides.values, output(node, 0));
}

bool check_private(Insides insides, Error *why)
{
    EACH (value, insides.values) {
        EACH_USE (use, *value) {
            const Node *node = use->node;
            if (!node && !contains(insides.outputs, *value))
                return fail(why, "'%s' is also a graph output", (*value)->name);
            if (node && !may_read(insides, node))
                return fail(why, "'%s' is also read by %s '%s'", (*value)->name, node->type,
                            node_label(node));
        }
    }
    return true;
}

bool check_precision(Values values, Dtype dtype, Error *why)
{
    EACH (value, values)
        if (!made_by(*value, OP_IsNaN) && !keeps_precision((*value)->type.dtype, dtype))
            return fail(why, "'%s' is rounded to %s, and the attention's operands are %s",
                        (*value)->name, dtype_name((*value)->type.dtype), dtype_name(dtype));
    return true;
}

bool check_softmax(const Attention *attention, Dtype dtype, Arena *arena, Error *why)
{
    const Node *softmax = attention->node;
    int64_t default_axis = model_opset(softmax->graph->model, "") < 13 ? 1 : -1;
    if (axis_of((Call){.node = softmax}, default_axis) != input(softmax, 0)->type.rank - 1)
        return fail(why, "the Softmax is not over the keys");
    Insides insides = {0};
    EACH (value, attention->scores)
        PUSH(arena, &insides.values, *value);
    for (size_t i = 1; i < attention->gate.count; i++)
        PUSH(arena, &insides.values, attention->gate.at[i]);
    PUSH(arena, &insides.readers, attention->result_node);
    PUSH(arena, &insides.readers, attention_result(attention)->producer);
    return check_private(insides, why) && check_precision(insides.values, dtype, why);
}
