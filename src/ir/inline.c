#include "ir/inline.h"

#include "base/text.h"
#include "ir/classify.h"
#include "ir/edit.h"

typedef struct Copier {
    const Node *call;
    const char *prefix; /* of new names */
    Map copies;         /* from a value of the body to where its copy is kept */
} Copier;

static void set_copy(Copier *copier, const Value *value, Value *copy)
{
    *map_slot(&copier->copies, &value, sizeof value) =
        arena_copy(copier->copies.arena, &copy, 1, sizeof copy);
}

/* NULL for an input that the call omits. A graph that the call passes in may also read the caller's
 * values, which stand for themselves. */
static Value *copy_of(const Copier *copier, Value *value)
{
    Value **copy = map_get(&copier->copies, &value, sizeof value);
    return copy ? *copy : value;
}

static const char *new_name(const Copier *copier, Graph *graph, const char *name)
{
    return fresh_name(graph->model,
                      arena_printf(copier->copies.arena, "%s/%s", copier->prefix, name));
}

static Value *copy_value(Copier *copier, Graph *graph, const Value *value)
{
    Value *copy = add_value(graph, new_name(copier, graph, value->name));
    set_copy(copier, value, copy);
    return copy;
}

static void copy_nodes(Copier *copier, const Graph *from, Graph *to, Node *before);

static Graph *copy_subgraph(Copier *copier, const Graph *from, Node *owner)
{
    Model *model = owner->graph->model;
    Graph *graph = add_graph(model, owner);
    graph->name = from->name;
    graph->origin = from->origin;
    EACH (formal, from->inputs) {
        Value *copy = copy_value(copier, graph, *formal);
        copy->as_input = (*formal)->as_input;
        PUSH(&model->arena, &graph->inputs, copy);
    }
    EACH (weight, from->initializers)
        add_initializer((*weight)->as_input ? copy_of(copier, *weight)
                                            : copy_value(copier, graph, *weight),
                        (*weight)->tensor);
    copy_nodes(copier, from, graph, NULL);
    EACH (out, from->outputs) {
        Value *value = copy_of(copier, (*out)->use.value);
        if (value)
            add_graph_output(graph, value, (*out)->declared);
    }
    return graph;
}

static const Attr *attr_named(Attrs attrs, const char *name)
{
    EACH (attr, attrs)
        if (equals(attr->name, name))
            return attr;
    return NULL;
}

static void copy_attr(Copier *copier, const Attr *attr, Node *node)
{
    Arena *arena = &node->graph->model->arena;
    const Attr *given = attr->reference ? attr_named(copier->call->attrs, attr->reference) : attr;
    if (!given)
        given = attr_named(copier->call->function->defaults, attr->reference);
    if (!given)
        return;
    Attr copy = *given;
    copy.name = attr->name;
    if (holds_graphs(given)) {
        copy.graphs = NEW(arena, Graph *, given->count);
        for (size_t i = 0; i < given->count; i++)
            copy.graphs[i] = copy_subgraph(copier, given->graphs[i], node);
    }
    PUSH(arena, &node->attrs, copy);
}

static void copy_nodes(Copier *copier, const Graph *from, Graph *to, Node *before)
{
    EACH_NODE (node, from) {
        Node *copy = add_node(to, before, OP_UNKNOWN, node->input_count, node->output_count);
        copy->type = node->type;
        copy->domain = node->domain;
        copy->name = new_name(copier, to, *node->name ? node->name : node->type);
        copy->origin = node->origin;
        copy->function = node->function;
        copy->inlined_from = copier->call;
        for (int i = 0; i < node->input_count; i++)
            set_input(copy, i, copy_of(copier, input(node, i)));
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i))
                set_output(copy, i, copy_value(copier, to, output(node, i)));
        EACH (attr, node->attrs)
            copy_attr(copier, attr, copy);
        import_opset(to->model, node->domain, opset_for(node));
        classify_node(copy);
    }
}

Graph *instantiate_call(const Node *call, Model *library)
{
    Arena scratch = {0};
    Copier copier = {.call = call, .prefix = "", .copies = {.arena = &scratch}};
    const Graph *body = call->function->body;
    Graph *graph = add_graph(library, NULL);
    for (int i = 0; i < (int)body->inputs.count; i++) {
        Value *formal = input(call, i) ? add_value(graph, "") : NULL;
        set_copy(&copier, body->inputs.at[i], formal);
        PUSH(&library->arena, &graph->inputs, formal);
    }
    copy_nodes(&copier, body, graph, NULL);
    EACH (out, body->outputs)
        add_graph_output(graph, copy_of(&copier, (*out)->use.value), (*out)->declared);
    arena_free(&scratch);
    return graph;
}

/* Whether the body gives every output that the call has. */
static bool gives_outputs(const Node *call)
{
    const Graph *body = call->function->body;
    if ((size_t)call->output_count > body->outputs.count)
        return false;
    for (int i = 0; i < call->output_count; i++)
        for (int j = 0; j < (int)body->inputs.count; j++)
            if (body->outputs.at[i]->use.value == body->inputs.at[j] && !input(call, j))
                return false;
    return call->output_count > 0;
}

static void inline_call(Node *call)
{
    Arena scratch = {0};
    Copier copier = {.call = call, .prefix = node_label(call), .copies = {.arena = &scratch}};
    const Graph *body = call->function->body;
    for (int i = 0; i < (int)body->inputs.count; i++)
        set_copy(&copier, body->inputs.at[i], input(call, i));
    copy_nodes(&copier, body, call->graph, call);
    for (int i = 0; i < call->output_count; i++)
        if (output(call, i))
            replace_value(output(call, i), copy_of(&copier, body->outputs.at[i]->use.value));
    erase_if_dead(call);
    arena_free(&scratch);
}

static void note_calls(const Graph *graph, Map *called)
{
    EACH_NODE (node, graph) {
        EACH (attr, node->attrs)
            for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++)
                note_calls(attr->graphs[i], called);
        if (node->function)
            *map_slot(called, &node->function->origin, sizeof(void *)) = node;
    }
}

/* A function that stays may call any other, so its callees stay too. */
static void drop_functions(Model *model, const Map *inlined, Arena *scratch)
{
    Map called = {.arena = scratch}, kept = {.arena = scratch};
    note_calls(model->graph, &called);
    for (size_t count = SIZE_MAX; count != kept.count;) {
        count = kept.count;
        EACH (function, model->functions) {
            const void *key = &function->origin;
            if (map_get(&kept, key, sizeof key) ||
                (map_get(inlined, key, sizeof key) && !map_get(&called, key, sizeof key)))
                continue;
            if (!function->body)
                return;
            *map_slot(&kept, key, sizeof key) = function;
            note_calls(function->body, &called);
        }
    }
    /* Nodes point into the old list. */
    __typeof__(model->functions) functions = {0};
    EACH (function, model->functions)
        if (map_get(&kept, &function->origin, sizeof(void *)))
            PUSH(&model->arena, &functions, *function);
    model->functions = functions;
}

bool inline_calls(Model *model, WantsInlined *is_wanted, void *context, Error *err)
{
    Arena scratch = {0};
    Map inlined = {.arena = &scratch};
    bool ok = true;
    /* Each round takes the calls that the one before brought in. */
    size_t next = 0, most = model->nodes.count + MOST_INLINED_NODES;
    for (int depth = 0; ok && next < model->nodes.count; depth++) {
        for (size_t end = model->nodes.count; ok && next < end; next++) {
            Node *call = model->nodes.at[next];
            const Function *function = call->erased ? NULL : call->function;
            if (!function || !function->body || !gives_outputs(call) || !is_wanted(call, context))
                continue;
            if (depth == DEEPEST_CALL || model->nodes.count > most) {
                ok = fail(err,
                          "the local function '%s' cannot be inlined: calls go more than %d deep, "
                          "or make more than %d nodes",
                          function->name, DEEPEST_CALL, MOST_INLINED_NODES);
                break;
            }
            inline_call(call);
            *map_slot(&inlined, &function->origin, sizeof(void *)) = call;
        }
    }
    if (inlined.count)
        drop_functions(model, &inlined, &scratch);
    arena_free(&scratch);
    EACH_GRAPH (graph, model)
        ok = ok && sort_graph(graph, err);
    return ok;
}
