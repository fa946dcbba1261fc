/* The invariants that ir/edit.c keeps, as assertions. Tests run them after every pass. */
#include "ir/edit.h"

#include <assert.h>

static void check_uses(const Value *value)
{
    EACH_USE (use, value) {
        assert(use->value == value);
        assert(!use->next || use->next->previous == use);
        assert(!use->node || !use->node->erased);
    }
}

static void check_definition(const Value *value, Map *names)
{
    void **slot = map_name_slot(names, value->name);
    assert(*value->name && (!*slot || *slot == value));
    *slot = (void *)value;
    check_uses(value);
}

typedef struct Scope {
    const Graph *graph;
    Map names;
} Scope;

static void check_defined(Value *value, void *context)
{
    const Scope *scope = context;
    assert(!value->producer || !value->producer->erased);
    bool is_sparse = !value->producer && !value->tensor && !value->as_input;
    assert(value->graph != scope->graph || is_sparse ||
           map_get_name(&scope->names, value->name) == value);
}

void check_model(const Model *model)
{
    EACH_GRAPH (graph, model) {
        Arena arena = {0};
        Scope scope = {.graph = graph, .names = {.arena = &arena}};
        EACH (value, graph->inputs)
            check_definition(*value, &scope.names);
        EACH (value, graph->initializers)
            check_definition(*value, &scope.names);
        EACH_NODE (node, graph) {
            assert(node->graph == graph &&
                   (node->next ? node->next->previous : graph->last) == node);
            each_dependency(node, check_defined, &scope);
            for (int i = 0; i < node->output_count; i++) {
                assert(!output(node, i) || output(node, i)->producer == node);
                if (output(node, i))
                    check_definition(output(node, i), &scope.names);
            }
        }
        EACH (out, graph->outputs)
            check_defined((*out)->use.value, &scope);
        arena_free(&arena);
    }
}
