/* A node gets the asked type unless the user, its schema, the target's kernels or its numbers say
 * otherwise. This file decides for each node and port alone. */
#include "passes/dtype/choose.h"

#include "base/text.h"
#include "model/projection.h"
#include "passes/dtype/chooser.h"

/* Appends a graph's nodes in order, those of a subgraph before its owner. */
static void list_nodes(Arena *arena, const Graph *graph, Nodes *nodes)
{
    EACH_NODE (node, graph) {
        EACH (attr, node->attrs)
            for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++)
                list_nodes(arena, attr->graphs[i], nodes);
        PUSH(arena, nodes, node);
    }
}

/* Why a node must keep exactly the types that it has, or NULL. */
static const char *why_untouchable(const Rewriter *rw, const Node *node)
{
    if (keeps_dtype(rw->exclusions, node))
        return "--dtype-exclude names it";
    if (node->opacity || !node->schema)
        return "rewrite does not know its operator";
    if (equals(node->domain, OWN_DOMAIN))
        return "it is an operator of librewrite_ops";
    if (equals(node->type, "BitCast"))
        return "it reinterprets bits";
    EACH (attr, node->attrs)
        if (attr->kind == ATTR_TENSOR && is_convertible(attr->tensor->dtype) &&
            node->op != OP_Constant && node->op != OP_ConstantOfShape)
            return "its type is fixed by its attributes";
    if (has_subgraphs(node))
        return "it carries values through a loop";
    for (int i = 0; i < node->input_count + node->output_count; i++)
        if (input_or_output(node, i) && !input_or_output(node, i)->type.dtype)
            return "it has a sequence, or a value of unknown type";
    return NULL;
}

static bool is_quantizer(const Node *node)
{
    return strstr(node->type, "QuantizeLinear") ||
           (strstr(node->type, "DequantizeLinear") && !constant_of(input(node, 0)));
}

/* Such as noise or a window function. ONNX Runtime falls back from a missing f16 kernel to f32 only
 * where an input is f16, and uniform noise that is rounded can reach 1. */
static bool generates_floats(const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (input(node, i) && is_convertible(input(node, i)->type.dtype))
            return strncmp(node->type, "Random", strlen("Random")) == 0;
    return node->op != OP_Cast && node->op != OP_Constant && node->op != OP_ConstantOfShape;
}

static bool is_setup(const Chooser *chooser, const Node *node)
{
    for (int i = 0; i < node->output_count; i++)
        if (is_activation(&chooser->decoder, output(node, i)))
            return false;
    return true;
}

/* Why a node that could change its type must compute in f32, or NULL. */
static const char *why_f32(const Chooser *chooser, const Node *node)
{
    if (chooser->numbers.node_needs_f32[node->id])
        return chooser->numbers.node_needs_f32[node->id];
    if (chooser->asked != F32) {
        if (is_quantizer(node))
            return "its scales decide how values are rounded";
        if (generates_floats(node))
            return "it generates numbers, which would differ in another type";
        if (is_setup(chooser, node))
            return SETUP_REASON;
    }
    if (!target_takes(chooser, node, chooser->asked))
        return "the target has no kernel of that type for it, in this opset";
    return NULL;
}

static void choose_node(Chooser *chooser, const Node *node)
{
    const char *reason = why_untouchable(chooser->rw, node);
    if (reason) {
        chooser->choice->reasons[node->id] = reason;
        return;
    }
    reason = why_f32(chooser, node);
    if (reason)
        keep_f32(chooser, node, reason);
    else
        give_asked_type(chooser, node);
}

/* `reason` is why it needs f32, or NULL. */
static void choose_port(Chooser *chooser, const Value *port, const char *reason)
{
    if (!is_convertible(port->type.dtype))
        return;
    chooser->choice->port_reasons[port->id] = reason;
    chooser->choice->retyping.of_port[port->id] =
        !reason || port->type.dtype == chooser->asked ? chooser->asked : F32;
}

/* A KV cache's input and output must have one type. So in a model with a cache, the cache's inputs
 * and all outputs that are activations get the asked type, whatever their numbers. */
static void choose_model_ports(Chooser *chooser)
{
    const Graph *graph = chooser->rw->model->graph;
    const char **needs_f32 = chooser->numbers.value_needs_f32;
    EACH (out, graph->outputs) {
        const Value *value = (*out)->use.value;
        bool may_stay = !chooser->decoder.interface->kv_caches.count ||
                        !is_activation(&chooser->decoder, value);
        choose_port(chooser, value, may_stay ? needs_f32[value->id] : NULL);
    }
    EACH (value, graph->inputs) {
        choose_port(chooser, *value, is_kv_cache(*value) ? NULL : needs_f32[(*value)->id]);
        /* The caller may feed an excluded weight in the type that it has. */
        EACH_USE (use, *value)
            if ((*value)->tensor && use->node && keeps_dtype(chooser->rw->exclusions, use->node))
                chooser->choice->retyping.of_port[(*value)->id] = NO_DTYPE;
    }
}

static void choose_branch_results(Chooser *chooser, const Node *node)
{
    if (keeps_dtype(chooser->rw->exclusions, node))
        return;
    for (int i = 0; i < node->output_count; i++) {
        const Value *value = output(node, i);
        /* A result that is also an output of the model has one type for both. */
        if (!value || (is_graph_output(value) && !value->graph->owner))
            continue;
        if (chooser->asked != F32 && !is_activation(&chooser->decoder, value))
            choose_port(chooser, value, SETUP_REASON);
        else
            choose_port(chooser, value, chooser->numbers.value_needs_f32[value->id]);
    }
}

bool choose_types(Rewriter *rw, Judge *judge, Choice *choice)
{
    Model *model = rw->model;
    *choice = (Choice){.retyping = new_retyping(rw),
                       .reasons = NEW(rw->arena, const char *, model->nodes.count),
                       .port_reasons = NEW(rw->arena, const char *, model->value_count)};
    Chooser chooser = {.rw = rw,
                       .judge = judge,
                       .asked = rw->settings->dtype,
                       .decoder = find_decoder(model, rw->arena),
                       .choice = choice,
                       .carries_weight = NEW(rw->arena, bool, model->nodes.count)};
    list_nodes(rw->arena, model->graph, &chooser.nodes);
    if (!study_numbers(rw, &chooser.decoder, chooser.nodes, chooser.asked, &chooser.numbers))
        return false;
    if (!rw->settings->keeps_io_types)
        choose_model_ports(&chooser);
    EACH (each, chooser.nodes) {
        const Node *node = *each;
        if (node->op == OP_If)
            choose_branch_results(&chooser, node);
        else if (float_types_of(node) && !op_is(node->op, READS_SHAPE_ONLY))
            choose_node(&chooser, node);
        chooser.carries_weight[node->id] =
            is_kept_as_setup(&chooser, node) && reads_matrix(&chooser, node);
    }
    revise_regions(&chooser);
    return chooser.asked == F32 || saturate_narrowed_sentinels(&chooser);
}
