#include "model/flow.h"

#include "model/states.h"

/* Whatever its target shape, such a node gives that element or fails. */
static bool reshapes_one_element(const Node *node)
{
    const Tensor *data = node->op == OP_Reshape ? constant_of(input(node, 0)) : NULL;
    return data && tensor_count(data) == 1;
}

static void each_source(const Node *node, void (*visit)(Value *value, void *context), void *context)
{
    if (node->op == OP_CastLike || reshapes_one_element(node))
        visit(input(node, 0), context);
    else if (!op_is(node->op, READS_SHAPE_ONLY))
        each_dependency(node, visit, context);
}

typedef struct Union {
    const Flow *flow;
    Sources sources;
} Union;

static void add_sources(Value *value, void *context)
{
    Union *all = context;
    all->sources |= sources_of(all->flow, value);
}

static Sources source_for(const Value *input_value, Values watched)
{
    for (size_t i = 0; i < watched.count; i++)
        if (watched.at[i] == input_value)
            return (Sources)FROM_OTHER_INPUT << (i + 1);
    return is_kv_cache(input_value) ? FROM_CACHE : FROM_OTHER_INPUT;
}

Flow trace_flow_watching(const Model *model, Values watched, Arena *arena)
{
    Flow flow = {.by_id = NEW(arena, Sources, model->value_count), .count = model->value_count};
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs)
            flow.by_id[(*value)->id] = source_for(*value, watched);
        EACH_NODE (node, graph) {
            Union all = {.flow = &flow};
            each_source(node, add_sources, &all);
            if (all.sources && op_is(node->op, IS_MATMUL | IS_ATTENTION))
                all.sources |= FROM_MATMUL;
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i))
                    flow.by_id[output(node, i)->id] = all.sources;
        }
    }
    return flow;
}

Flow trace_flow(const Model *model, Arena *arena)
{
    return trace_flow_watching(model, (Values){0}, arena);
}

typedef struct Search {
    Arena *arena;
    bool *found, *visited; /* by value id, and by node id */
    Nodes pending;
} Search;

static void reach(Value *value, void *context)
{
    Search *search = context;
    if (!value)
        return;
    search->found[value->id] = true;
    if (value->producer && !search->visited[value->producer->id]) {
        search->visited[value->producer->id] = true;
        PUSH(search->arena, &search->pending, value->producer);
    }
}

const bool *find_upstream(const Model *model, Values values, Arena *arena)
{
    Search search = {.arena = arena,
                     .found = NEW(arena, bool, model->value_count),
                     .visited = NEW(arena, bool, model->nodes.count)};
    EACH (value, values)
        reach(*value, &search);
    while (search.pending.count)
        each_source(search.pending.at[--search.pending.count], reach, &search);
    return search.found;
}

typedef struct Dependence {
    const Value *source;
    Map visited;
    Nodes pending;
    bool is_found;
} Dependence;

static void visit_dependency(Value *value, void *context)
{
    Dependence *search = context;
    const Node *origin = search->source->producer;
    Node *node = value->producer;
    search->is_found |= value == search->source;
    if (!node || (origin && origin->graph == node->graph && node->order < origin->order))
        return;
    void **slot = map_slot(&search->visited, &node->id, sizeof node->id);
    if (!*slot)
        PUSH(search->visited.arena, &search->pending, node);
    *slot = node;
}

bool depends_on(const Value *value, const Value *source)
{
    Arena scratch = {0};
    Dependence search = {.source = source, .visited = {.arena = &scratch}};
    if (value)
        visit_dependency((Value *)value, &search);
    while (search.pending.count && !search.is_found)
        each_dependency(search.pending.at[--search.pending.count], visit_dependency, &search);
    arena_free(&scratch);
    return search.is_found;
}
