#include "ir/ir.h"

#include "base/text.h"

#include <stdlib.h>

Model *model_new(void)
{
    Model *model = reallocate(NULL, 1, sizeof *model);
    *model = (Model){.names = {.arena = &model->arena}, .call_types = {.arena = &model->arena}};
    return model;
}

void model_free(Model *model)
{
    if (!model)
        return;
    EACH (source, model->sources)
        source_close(*source);
    model_free(model->library);
    arena_free(&model->arena);
    free(model);
}

int64_t model_opset(const Model *model, const char *domain)
{
    EACH (opset, model->opsets)
        if (is_onnx_domain(domain) ? is_onnx_domain(opset->domain) : equals(domain, opset->domain))
            return opset->version;
    return 0;
}

bool model_attends_in_functions(const Model *model)
{
    EACH (function, model->functions)
        if (function->attends && !schemas_of(function->domain, function->name).count)
            return true;
    return false;
}

size_t model_live_nodes(const Model *model)
{
    size_t count = 0;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            count++;
    return count;
}

static bool is_live(const Graph *graph)
{
    return !graph->owner || (!graph->owner->erased && is_live(graph->owner->graph));
}

Graph *graph_after(const Graph *graph)
{
    Graph *next = graph->next;
    while (next && !is_live(next))
        next = next->next;
    return next;
}

bool is_graph_output(const Value *value)
{
    return value->output_uses > 0;
}

Node *sole_reader(const Value *value)
{
    if (!value)
        return NULL;
    Node *reader = NULL;
    EACH_USE (use, value) {
        if (use->node && op_is(use->node->op, READS_SHAPE_ONLY))
            continue;
        if (!use->node || (reader && reader != use->node))
            return NULL;
        reader = use->node;
    }
    return reader;
}

bool has_subgraphs(const Node *node)
{
    EACH (attr, node->attrs)
        if (holds_graphs(attr))
            return true;
    return false;
}

bool encloses(const Graph *outer, const Graph *inner)
{
    return outer == inner || (inner->owner && encloses(outer, inner->owner->graph));
}

static void each_read_from(const Graph *scope, const Node *node, void (*visit)(Value *, void *),
                           void *context)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && encloses(input(node, i)->graph, scope))
            visit(input(node, i), context);
    EACH (attr, node->attrs) {
        for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++) {
            EACH_NODE (inner, attr->graphs[i])
                each_read_from(scope, inner, visit, context);
            EACH (out, attr->graphs[i]->outputs)
                if (encloses((*out)->use.value->graph, scope))
                    visit((*out)->use.value, context);
        }
    }
}

void each_dependency(const Node *node, void (*visit)(Value *value, void *context), void *context)
{
    each_read_from(node->graph, node, visit, context);
}

const char *node_label(const Node *node)
{
    if (*node->name)
        return node->name;
    return output(node, 0) ? output(node, 0)->name : node->type;
}

const Attr *find_attr(const Node *node, const char *name, AttrKind kind)
{
    EACH (attr, node->attrs)
        if (attr->kind == kind && equals(attr->name, name))
            return attr;
    return NULL;
}

int64_t attr_int(const Node *node, const char *name, int64_t fallback)
{
    const Attr *attr = find_attr(node, name, ATTR_INT);
    return attr ? attr->i : fallback;
}

float attr_float(const Node *node, const char *name, float fallback)
{
    const Attr *attr = find_attr(node, name, ATTR_FLOAT);
    return attr ? attr->f : fallback;
}

const char *attr_string(const Node *node, const char *name, const char *fallback)
{
    const Attr *attr = find_attr(node, name, ATTR_STRING);
    return attr ? attr->s : fallback;
}
