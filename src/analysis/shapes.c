#include "analysis/shapes.h"

#include "analysis/elements.h"
#include "analysis/shape_rules.h"

/* No tensor has a longer axis. One that claims to counts as unknown, so that passes can compute
 * with sizes and not overflow. */
#define LARGEST_SIZE ((int64_t)1 << 40)

Dim new_symbol(Model *model, Role role, Value *input, int axis)
{
    return dim_symbol(&model->arena, (Symbol){model->symbol_count++, role, input, axis});
}

static void set_shape(Value *value, Shape shape)
{
    Model *model = value->graph->model;
    for (int i = 0; i < shape.rank; i++)
        if (dim_is_unknown(shape.dims[i]) || shape.dims[i].constant > LARGEST_SIZE)
            shape.dims[i] = new_symbol(model, NO_ROLE, NULL, 0);
    /* A runtime refuses value_info of the wrong element type, so that much can be trusted. */
    if (!shape.dtype && value->described)
        shape.dtype = value->described->dtype;
    Type old = value->type;
    bool unchanged = old.rank == shape.rank && dims_equal(old.dims, shape.dims, shape.rank);
    value->type = (Type){shape.dtype, shape.rank, old.dims};
    if (!unchanged && shape.rank > 0)
        value->type.dims = arena_copy(&model->arena, shape.dims, (size_t)shape.rank, sizeof(Dim));
}

/* How many elements a value of this type tracks, or -1. */
static int trackable_count(const Type *type)
{
    if (!dtype_is_index(type->dtype) && type->dtype != BOOL)
        return -1;
    if (type->rank == 1 && dim_is_number(type->dims[0]) && type->dims[0].constant <= MAX_TRACKED)
        return (int)type->dims[0].constant;
    return type->rank == 0 ? 1 : -1;
}

void infer_constant(Value *value)
{
    const Tensor *tensor = value->tensor;
    Shape shape = {tensor->dtype, tensor->rank <= MAX_RANK ? tensor->rank : UNKNOWN_RANK};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = dim_of(tensor->dims[i]);
    set_shape(value, shape);

    int count = trackable_count(&value->type);
    Number bytes[MAX_TRACKED];
    if (count < 0 || !tensor_load(tensor, bytes, &(Error){""}))
        return;
    Dim *elements = NEW(&value->graph->model->arena, Dim, (size_t)count);
    for (int i = 0; i < count; i++)
        elements[i] = dim_of(number_load(tensor->dtype, bytes, (size_t)i).i);
    value->type.elements = elements;
}

void infer_node(Node *node, bool hopeful)
{
    for (int i = 0; i < node->output_count; i++) {
        Value *value = output(node, i);
        if (value && value->tensor)
            infer_constant(value);
        else if (value)
            set_shape(value, result_shape((Call){node}, i, hopeful));
    }
    Value *first = output(node, 0);
    int count = first && !first->tensor ? trackable_count(&first->type) : -1;
    Dim elements[MAX_TRACKED];
    if (count >= 0 && result_elements(node, first->type.dtype, count, elements))
        first->type.elements =
            arena_copy(&node->graph->model->arena, elements, (size_t)count, sizeof(Dim));
}

void type_inputs(Model *model)
{
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs) {
            const Declaration *declared = (*value)->as_input;
            /* What a loop carries may change its shape from one round to the next. */
            bool is_binding = !graph->owner && declared->rank <= MAX_RANK;
            Shape shape = {declared->dtype, is_binding ? declared->rank : UNKNOWN_RANK};
            for (int i = 0; i < shape.rank; i++)
                shape.dims[i] = declared->dims[i].size >= 0 ? dim_of(declared->dims[i].size)
                                                            : new_symbol(model, NO_ROLE, *value, i);
            set_shape(*value, shape);
        }
    }
}

void set_input_dim(Value *input, int axis, Dim dim)
{
    Dim *dims = arena_copy(&input->graph->model->arena, input->type.dims, (size_t)input->type.rank,
                           sizeof *dims);
    dims[axis] = dim;
    input->type.dims = dims;
}

void infer_model(Model *model, bool hopeful)
{
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            if (!(*value)->as_input && !(*value)->type.dtype)
                infer_constant(*value);
        EACH_NODE (node, graph)
            infer_node(node, hopeful);
    }
}

bool has_shape(const Value *value, int rank, const Dim *dims)
{
    return rank != UNKNOWN_RANK && value->type.rank == rank &&
           dims_equal(value->type.dims, dims, rank);
}

bool same_shape(const Value *a, const Value *b)
{
    return has_shape(a, b->type.rank, b->type.dims);
}

Dim element_count(const Value *value)
{
    const Type *type = &value->type;
    return type->rank == UNKNOWN_RANK ? dim_unknown() : dims_product(type->dims, type->rank);
}
