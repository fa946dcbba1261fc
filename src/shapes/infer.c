/* One walk over the nodes in their order. For each result, rules.c gives the shape, element_types.c
 * the element type, and elements.c the elements of a short integer vector, which later shapes may
 * depend on. Subgraphs and the bodies of functions get only the element types of their inputs. */
#include "shapes/infer.h"

#include "ir/classify.h"
#include "ir/inline.h"
#include "ir/key.h"
#include "shapes/element_types.h"
#include "shapes/elements.h"
#include "shapes/rules.h"

/* No tensor has a longer axis. One that claims to counts as unknown, so that passes can compute
 * with sizes and not overflow. */
#define LARGEST_SIZE ((int64_t)1 << 40)

Dim new_symbol(Model *model, SizeRole role, Value *input, int axis)
{
    return dim_symbol(
        &model->arena,
        (Symbol){.id = model->symbol_count++, .role = role, .input = input, .axis = axis});
}

/* A runtime refuses a declaration of the wrong element type, so that much can be trusted. */
static const Declaration *declaration_of(const Value *value)
{
    for (const Use *use = is_graph_output(value) ? value->uses : NULL; use; use = use->next)
        if (!use->node)
            return output_of(use)->declared;
    return value->described;
}

/* An unknown size becomes a new symbol, and an unknown element type is taken from the value's
 * declaration. */
static void set_shape(Value *value, Shape shape)
{
    Model *model = value->graph->model;
    for (int i = 0; i < shape.rank; i++)
        if (dim_is_unknown(shape.dims[i]) || shape.dims[i].constant > LARGEST_SIZE)
            shape.dims[i] = new_symbol(model, NO_ROLE, NULL, 0);
    const Declaration *declared = shape.dtype ? NULL : declaration_of(value);
    if (declared && (declared->dtype || declared->item_dtype)) {
        shape.dtype = declared->dtype;
        shape.item_dtype = declared->item_dtype;
    }
    Type old = value->type;
    bool unchanged = old.rank == shape.rank && dims_equal(old.dims, shape.dims, shape.rank);
    value->type = (Type){
        .dtype = shape.dtype, .rank = shape.rank, .dims = old.dims, .item_dtype = shape.item_dtype};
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
    Shape shape = {.dtype = tensor->dtype,
                   .rank = tensor->rank <= MAX_RANK ? tensor->rank : UNKNOWN_RANK};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = dim_of(tensor->dims[i]);
    set_shape(value, shape);

    int count = trackable_count(&value->type);
    Number bytes[MAX_TRACKED];
    if (count < 0 || !tensor_load(tensor, bytes, &(Error){.message = ""}))
        return;
    Dim *elements = NEW(&value->graph->model->arena, Dim, (size_t)count);
    for (int i = 0; i < count; i++)
        elements[i] = dim_of(number_load(tensor->dtype, bytes, (size_t)i).i);
    value->type.elements = elements;
}

static void infer_graph(Graph *graph, bool optimistic, int depth);

static void set_element_type(Value *value, Type type)
{
    set_shape(value,
              (Shape){.dtype = type.dtype, .rank = UNKNOWN_RANK, .item_dtype = type.item_dtype});
}

/* What a loop carries may change its shape from one round to the next, so only types enter. */
static void infer_subgraphs(Node *node, bool optimistic, int depth)
{
    EACH (attr, node->attrs) {
        for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++) {
            Graph *body = attr->graphs[i];
            for (int index = 0; index < (int)body->inputs.count; index++) {
                const Declaration *declared = body->inputs.at[index]->as_input;
                Type type = {.dtype = declared->dtype, .item_dtype = declared->item_dtype};
                if (!type.dtype && !type.item_dtype)
                    type = body_input_type(node, index);
                set_element_type(body->inputs.at[index], type);
            }
            infer_graph(body, optimistic, depth);
        }
    }
}

/* The called function's body, typed for this call; or NULL. Calls with the same attributes and
 * element types share one. */
static const Graph *typed_body(const Node *call, int depth)
{
    Model *model = call->graph->model;
    Model *library = model->library ? model->library : model;
    const Function *function = function_called_by(call);
    if (!function || !function->body || has_subgraphs(call) || depth == DEEPEST_CALL)
        return NULL;
    Buffer key = {0};
    APPEND(&key, function->origin);
    append_operator_key(&key, call);
    append_types_key(&key, call);
    Graph *body = map_get(&library->call_types, key.bytes, key.size);
    if (!body && library->nodes.count < MOST_INLINED_NODES) {
        /* It is entered before it is typed, so a function that calls itself finds it. */
        body = instantiate_call(call, library);
        *map_slot(&library->call_types, key.bytes, key.size) = body;
        for (int i = 0; i < (int)body->inputs.count; i++)
            if (input(call, i))
                set_element_type(body->inputs.at[i], input(call, i)->type);
        infer_graph(body, false, depth + 1);
    }
    buffer_free(&key);
    return body;
}

static void infer_elements(Node *node)
{
    Value *result = output(node, 0);
    if (!result || result->tensor)
        return;
    int count = trackable_count(&result->type);
    Dim elements[MAX_TRACKED];
    if (count >= 0 && result_elements(node, result->type.dtype, count, elements))
        result->type.elements =
            arena_copy(&node->graph->model->arena, elements, (size_t)count, sizeof(Dim));
}

/* `depth` counts the calls of functions that lead here. */
static void infer_results(Node *node, bool optimistic, int depth)
{
    refresh_schema(node);
    infer_subgraphs(node, optimistic, depth);
    const Graph *body = typed_body(node, depth);
    for (int i = 0; i < node->output_count; i++) {
        Value *value = output(node, i);
        if (!value)
            continue;
        const Value *returned =
            body && (size_t)i < body->outputs.count ? body->outputs.at[i]->use.value : NULL;
        if (value->tensor)
            infer_constant(value);
        else if (returned)
            set_element_type(value, returned->type);
        else
            set_shape(value, result_shape((Call){.node = node}, i, optimistic));
    }
    infer_elements(node);
}

void infer_node(Node *node, bool optimistic)
{
    infer_results(node, optimistic, 0);
}

static void infer_graph(Graph *graph, bool optimistic, int depth)
{
    EACH (value, graph->initializers)
        if (!(*value)->as_input && !(*value)->type.dtype)
            infer_constant(*value);
    EACH_NODE (node, graph)
        infer_results(node, optimistic, depth);
}

void type_inputs(Model *model)
{
    EACH (value, model->graph->inputs) {
        const Declaration *declared = (*value)->as_input;
        Shape shape = {.dtype = declared->dtype,
                       .rank = declared->rank <= MAX_RANK ? declared->rank : UNKNOWN_RANK,
                       .item_dtype = declared->item_dtype};
        for (int i = 0; i < shape.rank; i++)
            shape.dims[i] = declared->dims[i].size >= 0 ? dim_of(declared->dims[i].size)
                                                        : new_symbol(model, NO_ROLE, *value, i);
        set_shape(*value, shape);
    }
}

void set_input_dim(Value *input, int axis, Dim dim)
{
    Dim *dims = arena_copy(&input->graph->model->arena, input->type.dims, (size_t)input->type.rank,
                           sizeof *dims);
    dims[axis] = dim;
    input->type.dims = dims;
}

void infer_model(Model *model, bool optimistic)
{
    infer_graph(model->graph, optimistic, 0);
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
