#include "ir/edit.h"

#include "ir/classify.h"

#include "base/text.h"

#include <assert.h>
#include <stdio.h>

/* A name's slot holds the next number to try after it. */
static uint32_t *name_counter(Model *model, const char *name)
{
    void **slot = map_name_slot(&model->names, name);
    if (!*slot)
        *slot = NEW(&model->arena, uint32_t, 1);
    return *slot;
}

void reserve_name(Model *model, const char *name)
{
    name_counter(model, name);
}

const char *fresh_name(Model *model, const char *hint)
{
    const char *name = arena_printf(&model->arena, "%s", hint);
    while (map_get_name(&model->names, name))
        name = arena_printf(&model->arena, "%s_%u", hint, ++*name_counter(model, hint));
    reserve_name(model, name);
    return name;
}

void import_opset(Model *model, const char *domain, int64_t version)
{
    if (!model_opset(model, domain))
        PUSH(&model->arena, &model->opsets, (Opset){.domain = domain, .version = version});
}

static bool uses_domain(const Model *model, const char *domain)
{
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (equals(node->domain, domain))
                return true;
    return false;
}

void drop_unused_imports(Model *model, size_t first)
{
    size_t kept = first;
    for (size_t i = first; i < model->opsets.count; i++)
        if (uses_domain(model, model->opsets.at[i].domain))
            model->opsets.at[kept++] = model->opsets.at[i];
    model->opsets.count = kept;
}

Graph *add_graph(Model *model, Node *owner)
{
    Graph *graph = NEW(&model->arena, Graph, 1);
    *graph = (Graph){.name = "", .model = model, .owner = owner};
    if (owner)
        model->last_graph->next = graph;
    else
        model->graph = graph;
    model->last_graph = graph;
    return graph;
}

Value *add_value(Graph *graph, const char *name)
{
    Value *value = NEW(&graph->model->arena, Value, 1);
    *value = (Value){
        .name = name, .id = graph->model->value_count++, .graph = graph, .type.rank = UNKNOWN_RANK};
    return value;
}

void add_initializer(Value *value, const Tensor *tensor)
{
    value->tensor = tensor;
    PUSH(&value->graph->model->arena, &value->graph->initializers, value);
}

void redirect_use(Use *use, Value *value)
{
    if (use->value) {
        if (use->previous)
            use->previous->next = use->next;
        else
            use->value->uses = use->next;
        if (use->next)
            use->next->previous = use->previous;
        if (!use->node)
            use->value->output_uses--;
    }
    *use = (Use){
        .value = value, .node = use->node, .previous = NULL, .next = value ? value->uses : NULL};
    if (use->next)
        use->next->previous = use;
    if (value) {
        value->uses = use;
        if (!use->node)
            value->output_uses++;
    }
}

void add_graph_output(Graph *graph, Value *value, const Declaration *declared)
{
    Output *out = NEW(&graph->model->arena, Output, 1);
    out->declared = declared;
    out->graph = graph;
    redirect_use(&out->use, value);
    out->index = (int)graph->outputs.count;
    PUSH(&graph->model->arena, &graph->outputs, out);
}

void drop_graph_outputs(Graph *graph, size_t count)
{
    while (graph->outputs.count > count)
        redirect_use(&graph->outputs.at[--graph->outputs.count]->use, NULL);
}

void list_as_input(Value *initializer)
{
    Arena *arena = &initializer->graph->model->arena;
    const Tensor *tensor = initializer->tensor;
    DeclaredDim *dims = NEW(arena, DeclaredDim, (size_t)tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        dims[axis].size = tensor->dims[axis];
    Declaration declared = {.dtype = tensor->dtype, .rank = tensor->rank, .dims = dims};
    initializer->as_input = arena_copy(arena, &declared, 1, sizeof declared);
    PUSH(arena, &initializer->graph->inputs, initializer);
}

/* Makes two nodes neighbours. NULL stands for the start or the end of the graph. */
static void join_nodes(Graph *graph, Node *first, Node *second)
{
    if (first)
        first->next = second;
    else
        graph->first = second;
    if (second)
        second->previous = first;
    else
        graph->last = first;
}

static void link_node(Node *node, Node *before)
{
    Graph *graph = node->graph;
    join_nodes(graph, before ? before->previous : graph->last, node);
    join_nodes(graph, node, before);
}

/* The node keeps its own links, for walks that are at it. */
static void unlink_node(const Node *node)
{
    join_nodes(node->graph, node->previous, node->next);
}

static void widen_inputs(Node *node, int count)
{
    Use *inputs = NEW(&node->graph->model->arena, Use, (size_t)count);
    for (int i = 0; i < count; i++) {
        inputs[i].node = node;
        redirect_use(&inputs[i], input(node, i));
        if (i < node->input_count)
            redirect_use(&node->inputs[i], NULL);
    }
    node->inputs = inputs;
    node->input_count = count;
}

Node *add_node(Graph *graph, Node *before, Op op, int input_count, int output_count)
{
    Model *model = graph->model;
    Node *node = NEW(&model->arena, Node, 1);
    *node = (Node){.op = op,
                   .type = op_name(op),
                   .domain = op_domain(op),
                   .name = "",
                   .id = (uint32_t)model->nodes.count,
                   .graph = graph,
                   .editor = model->editor};
    PUSH(&model->arena, &model->nodes, node);
    if (before)
        node->order = before->order;
    else if (graph->last)
        node->order = graph->last->order + 1;
    node->outputs = NEW(&model->arena, Value *, (size_t)output_count);
    node->output_count = output_count;
    widen_inputs(node, input_count);
    link_node(node, next_live(before));
    return node;
}

void move_node(Node *node, Graph *graph)
{
    unlink_node(node);
    node->graph = graph;
    link_node(node, NULL);
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i))
            output(node, i)->graph = graph;
}

void change_op(Node *node, Op op)
{
    Model *model = node->graph->model;
    node->op = op;
    node->type = op_name(op);
    node->domain = op_domain(op);
    node->editor = model->editor;
    node->schema_opset = 0;
    if (*node->domain)
        import_opset(model, node->domain, 1);
    refresh_schema(node);
}

void take_identity(Node *node, const Node *old)
{
    node->name = old->name;
    node->annotations = old->origin ? old->origin : old->annotations;
}

void set_input(Node *node, int index, Value *value)
{
    if (index >= node->input_count)
        widen_inputs(node, index + 1);
    redirect_use(&node->inputs[index], value);
    node->editor = node->graph->model->editor;
}

void remove_input(Node *node, int index)
{
    for (int i = index; i < node->input_count; i++)
        redirect_use(&node->inputs[i], input(node, i + 1));
    node->input_count--;
}

void omit_inputs(Node *node, int first, int last)
{
    for (int i = first; i <= last; i++)
        if (input(node, i))
            set_input(node, i, NULL);
    while (!input(node, node->input_count - 1))
        remove_input(node, node->input_count - 1);
}

void set_output(Node *node, int index, Value *value)
{
    node->outputs[index] = value;
    value->producer = node;
}

void set_attr(Node *node, Attr attr)
{
    Arena *arena = &node->graph->model->arena;
    if (attr.kind == ATTR_INTS)
        attr.ints = arena_copy(arena, attr.ints, attr.count, sizeof *attr.ints);
    EACH (old, node->attrs) {
        if (equals(old->name, attr.name)) {
            *old = attr;
            return;
        }
    }
    PUSH(arena, &node->attrs, attr);
}

void remove_attr(Node *node, const char *name)
{
    size_t kept = 0;
    EACH (attr, node->attrs)
        if (!equals(attr->name, name))
            node->attrs.at[kept++] = *attr;
    node->attrs.count = kept;
}

static const Declaration *edited(Arena *arena, const Declaration *old, Dtype dtype, int axis,
                                 int64_t size)
{
    Declaration *declared = arena_copy(arena, old, 1, sizeof *old);
    declared->is_edited = true;
    declared->dtype = dtype ? dtype : old->dtype;
    if (axis >= 0 && axis < old->rank) {
        DeclaredDim *dims = arena_copy(arena, old->dims, (size_t)old->rank, sizeof *dims);
        dims[axis] = (DeclaredDim){.size = size};
        declared->dims = dims;
    }
    return declared;
}

static void declare(Value *port, Dtype dtype, int axis, int64_t size)
{
    Arena *arena = &port->graph->model->arena;
    port->described = NULL;
    if (port->as_input)
        port->as_input = edited(arena, port->as_input, dtype, axis, size);
    EACH_USE (use, port) {
        Output *out = use->node ? NULL : output_of(use);
        if (out)
            out->declared = edited(arena, out->declared, dtype, axis, size);
    }
}

const Declaration *declare_like(Model *model, const Value *value)
{
    Declaration declared = {.dtype = value->type.dtype, .rank = UNKNOWN_RANK, .is_edited = true};
    return arena_copy(&model->arena, &declared, 1, sizeof declared);
}

void declare_dtype(Value *port, Dtype dtype)
{
    declare(port, dtype, -1, 0);
}

void declare_size(Value *port, int axis, int64_t size)
{
    declare(port, NO_DTYPE, axis, size);
}

void describe_dtype(Value *value)
{
    if (value->described)
        value->described =
            edited(&value->graph->model->arena, value->described, value->type.dtype, -1, 0);
}

void inherit_name(Value *replacement, Value *value)
{
    replacement->name = value->name;
    replacement->described = value->described;
    if (replacement->type.dtype && value->type.dtype &&
        replacement->type.dtype != value->type.dtype)
        describe_dtype(replacement);
    value->name = fresh_name(value->graph->model, value->name);
    value->described = NULL;
}

bool can_inherit_output(const Value *replacement, const Value *value)
{
    return replacement->producer && replacement->graph == value->graph &&
           !is_graph_output(replacement);
}

void replace_value(Value *value, Value *replacement)
{
    assert(value != replacement);
    Value *named = replacement;
    if (is_graph_output(value)) {
        if (!can_inherit_output(replacement, value)) {
            Node *copy = add_node(value->graph, NULL, OP_Identity, 1, 1);
            set_input(copy, 0, replacement);
            named = add_value(value->graph, NULL);
            set_output(copy, 0, named);
            named->type = replacement->type;
        }
        inherit_name(named, value);
    }
    while (value->uses)
        redirect_use(value->uses, value->uses->node ? replacement : named);
}

static bool is_dead(const Node *node)
{
    for (int i = 0; i < node->output_count; i++)
        if (is_used(node->outputs[i]))
            return false;
    return !node->erased && node->output_count > 0; /* one without outputs is there for an effect */
}

typedef struct Orphans {
    Arena arena;
    Nodes nodes;
} Orphans;

static void release(Use *use, Orphans *orphans)
{
    Value *value = use->value;
    redirect_use(use, NULL);
    if (value && !value->uses && value->producer)
        PUSH(&orphans->arena, &orphans->nodes, value->producer);
}

static void erase(Node *node, Orphans *orphans)
{
    node->erased = true;
    node->editor = node->graph->model->editor;
    unlink_node(node);
    for (int i = 0; i < node->input_count; i++)
        release(&node->inputs[i], orphans);
    EACH (attr, node->attrs) {
        for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++) {
            EACH (out, attr->graphs[i]->outputs)
                release(&(*out)->use, orphans);
            EACH_NODE (inner, attr->graphs[i])
                erase(inner, orphans);
        }
    }
}

void hoist_constant(Node *constant)
{
    Value *value = output(constant, 0);
    value->producer = NULL;
    add_initializer(value, value->tensor);
    constant->erased = true;
    unlink_node(constant);
}

void erase_if_dead(Node *node)
{
    if (!is_dead(node))
        return;
    Node *room[32];
    Orphans orphans = {.nodes = {.at = room, .count = 0, .capacity = COUNT(room)}};
    erase(node, &orphans);
    while (orphans.nodes.count) {
        Node *orphan = orphans.nodes.at[--orphans.nodes.count];
        if (is_dead(orphan))
            erase(orphan, &orphans);
    }
    arena_free(&orphans.arena);
}

size_t erase_dead(Model *model)
{
    size_t before = model_live_nodes(model), initializers = 0;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            erase_if_dead(node);
    EACH_GRAPH (graph, model) {
        size_t kept = 0;
        EACH (value, graph->initializers)
            if ((*value)->uses || (*value)->as_input)
                graph->initializers.at[kept++] = *value;
        initializers += graph->initializers.count - kept;
        graph->initializers.count = kept;
    }
    return before - model_live_nodes(model) + initializers;
}

/* A depth-first sort, with its own stack: chains of nodes are longer than the C stack is deep. */
typedef enum Visit { UNSEEN, OPEN, PLACED } Visit;

typedef struct Sort {
    Arena arena;
    const Graph *graph;
    Nodes stack;
    const Node *cycle;
} Sort;

/* During a sort, `order` holds the node's Visit. */
static void push_producer(Value *value, void *context)
{
    Sort *sort = context;
    Node *producer = value->producer;
    if (!producer || producer->graph != sort->graph)
        return;
    if (producer->order == UNSEEN)
        PUSH(&sort->arena, &sort->stack, producer);
    if (producer->order == OPEN)
        sort->cycle = producer;
}

bool sort_graph(Graph *graph, Error *err)
{
    Sort sort = {.graph = graph};
    for (Node *node = graph->last; node; node = node->previous) {
        node->order = UNSEEN;
        PUSH(&sort.arena, &sort.stack, node);
    }
    while (sort.stack.count && !sort.cycle) {
        Node *node = sort.stack.at[sort.stack.count - 1];
        if (node->order == UNSEEN) {
            node->order = OPEN;
            each_dependency(node, push_producer, &sort);
            continue;
        }
        if (node->order == OPEN) {
            node->order = PLACED;
            unlink_node(node);
            link_node(node, NULL);
        }
        sort.stack.count--;
    }
    arena_free(&sort.arena);
    uint32_t order = 0;
    EACH_NODE (node, graph)
        node->order = order++;
    return !sort.cycle || fail(err, "node '%s' depends on its own output", node_label(sort.cycle));
}
