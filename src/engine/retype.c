#include "engine/retype.h"

#include "base/text.h"
#include "engine/build.h"
#include "shapes/element_types.h"
#include "shapes/infer.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

/* In bytes. Up to this size a weight is converted at once, so that later passes find it in memory,
 * and is copied where its readers want different types. */
enum { SMALL_WEIGHT = 4096 };

typedef struct Retyper {
    Rewriter *rw;
    Retyping plan;
    Dtype *old_dtypes; /* by value id */
    uint32_t node_count,
        value_count; /* at the start; higher ids are the Casts and copies made here */
    size_t retyped_nodes;
} Retyper;

Retyping new_retyping(Rewriter *rw)
{
    return (Retyping){.of_node = NEW(rw->arena, Dtype, rw->model->nodes.count),
                      .of_port = NEW(rw->arena, Dtype, rw->model->value_count)};
}

static Dtype converted_operand(const Node *node, int index, Dtype old, Dtype wanted)
{
    enum { RESIZE_ROI = 1 };
    const Parameter *parameter = node->schema ? parameter_at(node->schema->inputs, index) : NULL;
    if (!wanted || !is_convertible(old) || !parameter)
        return old;
    if (equals(node->type, "Resize") && index == RESIZE_ROI && wanted != F32)
        return old;
    Dtypes allowed = node->schema->variables.at[parameter->variable].tensors;
    return has_dtype(allowed, wanted) ? wanted : old;
}

Dtype operand_dtype(const Node *node, int index, Dtype dtype)
{
    return converted_operand(node, index, input(node, index)->type.dtype, dtype);
}

/* The attribute by which a node names the float type of its result, or NULL. */
static const Attr *result_type_attr(const Node *node)
{
    const Attr *attr = type_attr_of(node);
    if (!attr || !is_convertible((Dtype)attr->i) || equals(attr->name, "stash_type"))
        return NULL;
    return attr;
}

const Node *retyped_copy(Arena *arena, const Node *node, Dtype dtype)
{
    Node *copy = arena_copy(arena, node, 1, sizeof *node);
    copy->attrs.at = arena_copy(arena, node->attrs.at, node->attrs.count, sizeof(Attr));
    EACH (attr, copy->attrs) {
        if (attr == result_type_attr(copy))
            *attr = (Attr){.name = attr->name, .kind = ATTR_INT, .i = dtype};
        if (attr->kind == ATTR_TENSOR && node->op == OP_ConstantOfShape)
            attr->tensor = tensor_in_memory(arena, dtype, 1, (int64_t[]){0}, "");
    }
    copy->inputs = NEW(arena, Use, (size_t)node->input_count);
    for (int i = 0; i < node->input_count; i++) {
        if (!input(node, i))
            continue;
        copy->inputs[i].value = arena_copy(arena, input(node, i), 1, sizeof(Value));
        input(copy, i)->type.dtype = operand_dtype(node, i, dtype);
    }
    copy->outputs = NEW(arena, Value *, (size_t)node->output_count);
    for (int i = 0; i < node->output_count; i++) {
        if (!output(node, i))
            continue;
        copy->outputs[i] = arena_copy(arena, output(node, i), 1, sizeof(Value));
        output(copy, i)->type.dtype = result_element_type((Call){.node = copy}, i).dtype;
    }
    return copy;
}

const Tensor *converted_weight(Rewriter *rw, const Tensor *tensor, const char *name, Dtype dtype,
                               float limit)
{
    Arena *arena = &rw->model->arena;
    if (tensor_has_axes(tensor) && tensor->size > SMALL_WEIGHT)
        return tensor_saturate(arena, tensor, dtype, name, limit);
    int64_t count = tensor_count(tensor);
    const Tensor *flat = tensor_view(arena, tensor, tensor->dtype, 1, &count);
    flat = tensor_saturate(arena, flat, dtype, name, limit);
    void *bytes = arena_alloc(arena, flat->size, 1);
    if (!tensor_load(flat, bytes, rw->err))
        return NULL;
    return tensor_in_memory(arena, dtype, tensor->rank, tensor->dims, bytes);
}

static Dtype port_dtype(const Retyper *retyper, const Value *port)
{
    return port && port->id < retyper->value_count ? retyper->plan.of_port[port->id] : NO_DTYPE;
}

const Value *port_of(const Output *out)
{
    const Node *owner = out->graph->owner;
    if (owner && owner->op == OP_If)
        return output(owner, out->index);
    return owner ? NULL : out->use.value;
}

static Dtype output_dtype(const Retyper *retyper, const Output *out)
{
    Dtype dtype = port_dtype(retyper, port_of(out));
    return dtype ? dtype : retyper->old_dtypes[out->use.value->id];
}

/* The type that a reader must get. */
static Dtype dtype_for(const Retyper *retyper, const Use *use)
{
    if (!use->node)
        return output_dtype(retyper, output_of(use));
    return converted_operand(use->node, use_index(use), retyper->old_dtypes[use->value->id],
                             retyper->plan.of_node[use->node->id]);
}

/* Such a node takes its input in any type, unless the plan gives it one. */
static bool reads_only_shape(const Retyper *retyper, const Node *node)
{
    return node && op_is(node->op, READS_SHAPE_ONLY) && !retyper->plan.of_node[node->id];
}

static void set_dtype(Value *value, Dtype dtype)
{
    value->type.dtype = dtype;
    describe_dtype(value);
}

/* If its readers want different types, a large weight stays as it is and they get Casts. */
static bool convert_weight(Retyper *retyper, Value *weight)
{
    Rewriter *rw = retyper->rw;
    const Tensor *stored = weight->tensor;
    VEC(Use *) uses = {0};
    Dtypes wanted = 0;
    EACH_USE (use, weight) {
        if (!reads_only_shape(retyper, use->node)) {
            PUSH(rw->arena, &uses, use);
            wanted |= DTYPE_BIT(dtype_for(retyper, use));
        }
    }
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        bool is_wanted_by_all = wanted == DTYPE_BIT(dtype);
        if (!has_dtype(wanted, dtype) || dtype == stored->dtype ||
            (!is_wanted_by_all && stored->size > SMALL_WEIGHT))
            continue;
        const Tensor *tensor = converted_weight(rw, stored, weight->name, dtype, INFINITY);
        if (!tensor)
            return false;
        if (is_wanted_by_all) {
            weight->tensor = tensor;
            set_dtype(weight, dtype);
            break;
        }
        Value *copy = emit_weight_beside(weight, weight->name, tensor);
        EACH (use, uses)
            if ((*use)->node && (*use)->value == weight && dtype_for(retyper, *use) == dtype)
                redirect_use(*use, copy);
    }
    return true;
}

static bool convert_input(Retyper *retyper, Value *value)
{
    Dtype dtype = port_dtype(retyper, value);
    if (!dtype || dtype == value->type.dtype)
        return true;
    value->type.dtype = dtype;
    declare_dtype(value, dtype);
    if (!value->tensor)
        return true;
    value->tensor = converted_weight(retyper->rw, value->tensor, value->name, dtype, INFINITY);
    return value->tensor != NULL;
}

static bool needs_cast(const Retyper *retyper, const Use *use)
{
    const Value *value = use->value;
    return value && value->id < retyper->value_count &&
           is_convertible(retyper->old_dtypes[value->id]) &&
           dtype_for(retyper, use) != value->type.dtype;
}

/* A Cast stands in its value's own graph, so that a loop does not repeat it. */
static void cast_operands(Retyper *retyper, Node *node)
{
    Rewriter *rw = retyper->rw;
    if (node->op == OP_Cast || reads_only_shape(retyper, node))
        return;
    for (int i = 0; i < node->input_count; i++) {
        Value *value = input(node, i);
        if (!needs_cast(retyper, &node->inputs[i]))
            continue;
        rw->root = value->producer ? value->producer : value->graph->first;
        set_input(node, i, emit_cast(rw, value, dtype_for(retyper, &node->inputs[i])));
    }
}

static void cast_output(Retyper *retyper, Output *out)
{
    Model *model = retyper->rw->model;
    Value *value = out->use.value;
    Node *cast = add_node(out->graph, NULL, OP_Cast, 1, 1);
    cast->name = fresh_name(model, "Cast");
    cast->annotations = value->producer ? value->producer->origin : NULL;
    set_attr(cast, (Attr)INT(to, output_dtype(retyper, out)));
    set_input(cast, 0, value);
    set_output(cast, 0, add_value(out->graph, fresh_name(model, "Cast_out")));
    infer_node(cast, false);
    redirect_use(&out->use, output(cast, 0));
    if (out->graph->owner)
        return;
    /* The model's outputs keep their names, and one value may be listed twice. */
    inherit_name(output(cast, 0), value);
    for (Use *use = value->uses, *next; use && is_graph_output(value); use = next) {
        next = use->next;
        if (!use->node && output_of(use)->graph == out->graph)
            redirect_use(use, output(cast, 0));
    }
}

static bool retype_attrs(Rewriter *rw, Node *node, Dtype dtype)
{
    const Attr *named = result_type_attr(node);
    if (named && named->i != dtype)
        set_attr(node, (Attr){.name = named->name, .kind = ATTR_INT, .i = dtype});
    const Attr *fill =
        node->op == OP_ConstantOfShape ? find_attr(node, "value", ATTR_TENSOR) : NULL;
    if (!fill || !is_convertible(fill->tensor->dtype) || fill->tensor->dtype == dtype)
        return true;
    const Tensor *tensor = converted_weight(rw, fill->tensor, node_label(node), dtype, INFINITY);
    if (!tensor)
        return false;
    set_attr(node, (Attr){.name = "value", .kind = ATTR_TENSOR, .tensor = tensor});
    return true;
}

static bool retype_graph(Retyper *retyper, Graph *graph);

static bool retype_node(Retyper *retyper, Node *node)
{
    Dtype dtype = retyper->plan.of_node[node->id];
    cast_operands(retyper, node);
    if (dtype && !retype_attrs(retyper->rw, node, dtype))
        return false;
    EACH (attr, node->attrs)
        for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++)
            if (!retype_graph(retyper, attr->graphs[i]))
                return false;
    if (!dtype && node->op != OP_If)
        return true;
    bool has_changed = false;
    for (int i = 0; i < node->output_count; i++) {
        Value *value = output(node, i);
        Dtype result = result_element_type((Call){.node = node}, i).dtype;
        if (value && is_convertible(result) && result != value->type.dtype) {
            set_dtype(value, result);
            has_changed = true;
        }
    }
    if (has_changed) {
        node->editor = retyper->rw->model->editor;
        retyper->retyped_nodes++;
    }
    return true;
}

static bool retype_graph(Retyper *retyper, Graph *graph)
{
    EACH_NODE (node, graph)
        if (node->id < retyper->node_count && !retype_node(retyper, node))
            return false;
    EACH (out, graph->outputs)
        if (needs_cast(retyper, &(*out)->use))
            cast_output(retyper, *out);
    EACH (out, graph->outputs) {
        Value *value = (*out)->use.value;
        Dtype declared = (*out)->declared->dtype;
        if (is_convertible(declared) && is_convertible(value->type.dtype) &&
            declared != value->type.dtype)
            declare_dtype(value, value->type.dtype);
    }
    return true;
}

/* Whether retyping has left a Cast from a type to itself. ONNX Runtime 1.24 refuses such a Cast. */
static bool has_become_no_op(const Retyper *retyper, const Node *node)
{
    if ((node->op != OP_Cast && node->op != OP_CastLike) || node->id >= retyper->node_count)
        return false;
    const Value *from = input(node, 0), *to = output(node, 0);
    return is_convertible(to->type.dtype) && from->type.dtype == to->type.dtype &&
           (from->id >= retyper->value_count || retyper->old_dtypes[from->id] != from->type.dtype ||
            retyper->old_dtypes[to->id] != to->type.dtype);
}

static void remove_no_op_casts(const Retyper *retyper)
{
    Nodes casts = {0};
    EACH_GRAPH (graph, retyper->rw->model)
        EACH_NODE (node, graph)
            if (has_become_no_op(retyper, node))
                PUSH(retyper->rw->arena, &casts, node);
    EACH (cast, casts)
        if (!(*cast)->erased)
            replace(output(*cast, 0), input(*cast, 0));
}

/* Goes by uses and not by definitions, since sparse initializers are known only as operands. */
static void record_types(const Retyper *retyper, const Graph *graph)
{
    EACH (out, graph->outputs)
        retyper->old_dtypes[(*out)->use.value->id] = (*out)->use.value->type.dtype;
    EACH_NODE (node, graph)
        for (int i = 0; i < node->input_count; i++)
            if (input(node, i))
                retyper->old_dtypes[input(node, i)->id] = input(node, i)->type.dtype;
}

bool retype_model(Rewriter *rw, Retyping retyping, size_t *retyped_nodes)
{
    Model *model = rw->model;
    Retyper retyper = {.rw = rw,
                       .plan = retyping,
                       .old_dtypes = NEW(rw->arena, Dtype, model->value_count),
                       .node_count = (uint32_t)model->nodes.count,
                       .value_count = model->value_count};
    EACH_GRAPH (graph, model)
        record_types(&retyper, graph);
    EACH (value, model->graph->inputs)
        if (!convert_input(&retyper, *value))
            return false;
    EACH_GRAPH (graph, model) {
        Values weights = graph->initializers;
        EACH (weight, weights)
            if (!(*weight)->as_input && is_convertible((*weight)->tensor->dtype) &&
                !convert_weight(&retyper, *weight))
                return false;
    }
    if (!retype_graph(&retyper, model->graph))
        return false;
    remove_no_op_casts(&retyper);
    *retyped_nodes = retyper.retyped_nodes;
    return true;
}
