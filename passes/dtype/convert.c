/* --dtype: gives nodes, weights and the interface their chosen types. Casts go wherever two meet.
 */
#include "passes.h"

#include "analysis/evaluate.h"
#include "dtype/choose.h"
#include "engine/build.h"
#include "engine/opset.h"
#include "weights/convert.h"
#include "weights/rearrange.h"

#include <math.h>

enum { BF16_OPSET = 16, EAGER_BYTES = 4096 };

typedef struct Converter {
    Rewriter *rw;
    Dtype dtype;
    Dtype *wanted; /* by node id */
    Dtype *was;    /* by value id */
    Nodes nodes;
} Converter;

static bool is_convertible(Dtype dtype)
{
    return dtype_is_float(dtype) && dtype != F64;
}

/* A fill value that the new type cannot hold becomes the lowest one that it can. */
static const Tensor *kept_finite(const Converter *converter, const Tensor *tensor)
{
    Number bytes;
    double lowest = -largest_float(converter->dtype);
    if (!is_convertible(tensor->dtype) || tensor_count(tensor) != 1 ||
        !tensor_load(tensor, &bytes, &(Error){""}))
        return tensor;
    double number = number_load(tensor->dtype, &bytes, 0).f;
    if (!isfinite(number) || number >= lowest)
        return tensor;
    number_store(tensor->dtype, &bytes, 0, (Number){.f = tensor->dtype == BF16 ? -65280 : lowest});
    Arena *arena = &converter->rw->model->arena;
    return tensor_in_memory(arena, tensor->dtype, tensor->rank, tensor->dims,
                            arena_copy(arena, &bytes, 1, sizeof bytes));
}

static const Tensor *converted(const Converter *converter, const Value *weight, Dtype dtype)
{
    Arena *arena = &converter->rw->model->arena;
    const Tensor *tensor = weight->tensor;
    int64_t count = tensor_count(tensor);
    if (tensor_has_axes(tensor) && tensor->size > EAGER_BYTES)
        return tensor_convert(arena, tensor, dtype, weight->name);
    const Tensor *flat = tensor_convert(arena, tensor_view(arena, tensor, tensor->dtype, 1, &count),
                                        dtype, weight->name);
    void *bytes = arena_alloc(arena, flat->size, 1);
    return tensor_load(flat, bytes, converter->rw->err)
               ? tensor_in_memory(arena, dtype, tensor->rank, tensor->dims, bytes)
               : NULL;
}

/* The type that a reader must get. */
static Dtype wanted_by(const Converter *converter, const Use *use, Dtype was)
{
    const Node *node = use->node;
    if (!node)
        return use->value->graph->owner ? was : converter->dtype;
    int index = use_index(use);
    bool is_scale =
        (node->op == OP_GroupQueryAttention &&
         (index == GQA_KEY_SCALE || index == GQA_VALUE_SCALE)) ||
        (node->op == OP_MatMulFp4 && (index == FP4_FACTOR || index == FP4_INPUT_SCALE)) ||
        (node->op == OP_MatMulFp8 && (index == FP8_SCALES || index == FP8_INPUT_SCALE));
    return converter->wanted[node->id] && !is_scale ? converter->wanted[node->id] : was;
}

/* A weight is converted where it is if all readers agree; else those that want the new type get a
 * copy. */
static bool convert_weight(Converter *converter, Value *weight, Dtype was)
{
    Dtype dtype = converter->dtype;
    bool some = false, all = true;
    EACH_USE (use, weight) {
        some |= wanted_by(converter, use, was) == dtype;
        all &= wanted_by(converter, use, was) == dtype;
    }
    if (!some || was == dtype || weight->producer)
        return true;
    const Tensor *tensor = converted(converter, weight, dtype);
    if (!tensor)
        return false;
    Value *heir = all ? weight : emit_weight(converter->rw, weight->name, tensor);
    for (Use *use = weight->uses, *next; !all && use; use = next) {
        next = use->next;
        if (use->node && wanted_by(converter, use, was) == dtype)
            redirect_use(use, heir);
    }
    heir->tensor = tensor;
    heir->stays_float = weight->stays_float;
    heir->type.dtype = dtype;
    heir->described = NULL;
    return true;
}

static void cast_for_readers(Converter *converter, Value *value)
{
    Rewriter *rw = converter->rw;
    Dtype was = converter->was[value->id];
    VEC(Use *) uses = {0};
    EACH_USE (use, value)
        if (!use->node || (use->node->op != OP_Cast && !op_is(use->node->op, MEASURES)))
            PUSH(rw->arena, &uses, use);
    Value *output_heir = NULL;
    EACH (use, uses) {
        Dtype dtype = wanted_by(converter, *use, was);
        if (dtype == value->type.dtype || (!(*use)->node && !value->producer))
            continue;
        rw->root = value->producer ? value->producer : rw->model->graph->first;
        Value *cast = emit_cast(rw, value, dtype);
        output_heir = (*use)->node ? output_heir : cast;
        redirect_use(*use, cast);
    }
    if (output_heir)
        inherit_name(output_heir, value);
    if (is_graph_output(output_heir ? output_heir : value) && value->producer)
        declare_dtype(output_heir ? output_heir : value, converter->dtype);
}

static void retype_node(Converter *converter, Node *node, Values *floats)
{
    Dtype dtype = converter->wanted[node->id];
    const Attr *fill =
        node->op == OP_ConstantOfShape ? find_attr(node, "value", ATTR_TENSOR) : NULL;
    if (fill && kept_finite(converter, fill->tensor) != fill->tensor)
        set_attr(node,
                 (Attr){"value", ATTR_TENSOR, .tensor = kept_finite(converter, fill->tensor)});
    for (int i = 0; i < node->output_count; i++) {
        Value *value = output(node, i);
        if (!value || !is_convertible(value->type.dtype))
            continue;
        PUSH(converter->rw->arena, floats, value);
        bool is_statistic_output = op_is(node->op, NORMALIZES) && (i == 1 || i == 2);
        if (!dtype || dtype == value->type.dtype || is_statistic_output)
            continue;
        if (node->op == OP_Cast)
            set_attr(node, (Attr)INT(to, dtype));
        value->type.dtype = dtype;
        value->described = NULL;
        converter->rw->tally->taken += i == 0;
    }
}

static bool check_convertible(Rewriter *rw)
{
    const Target *target = &rw->settings->target;
    Dtype dtype = rw->settings->dtype;
    if (!target_can(target, CAN_MATMUL, dtype))
        return fail(rw->err, "--dtype %s: %s has no MatMul for it; cuda has", dtype_name(dtype),
                    target->provider->name);
    EACH_GRAPH (graph, rw->model)
        EACH_NODE (node, graph)
            if (graph->owner && op_is(node->op, MULTIPLIES | ATTENDS | CONVOLVES))
                return fail(rw->err,
                            "%s: --dtype cannot convert %s '%s', which is inside a branch or loop",
                            rw->model->path, node->type, node_label(node));
    return dtype != BF16 || raise_opset(rw, BF16_OPSET);
}

bool convert_dtype(Rewriter *rw)
{
    Graph *graph = rw->model->graph;
    if (!check_convertible(rw))
        return false;
    if (!(rw->root = graph->first))
        return true;
    Converter converter = {rw, rw->settings->dtype,
                           .was = NEW(rw->arena, Dtype, rw->model->value_count)};
    EACH_NODE (node, graph)
        PUSH(rw->arena, &converter.nodes, node);
    converter.wanted = choose_types(rw, converter.nodes);

    Values floats = {0}, weights = graph->initializers;
    EACH (value, graph->inputs)
        if (is_convertible((*value)->type.dtype))
            PUSH(rw->arena, &floats, *value);
    EACH (value, weights)
        if (is_convertible((*value)->type.dtype) && !(*value)->as_input)
            PUSH(rw->arena, &floats, *value);
    EACH (value, floats)
        converter.was[(*value)->id] = (*value)->type.dtype;
    EACH (node, converter.nodes)
        for (int i = 0; i < (*node)->output_count; i++)
            if (output(*node, i))
                converter.was[output(*node, i)->id] = output(*node, i)->type.dtype;

    EACH (node, converter.nodes)
        retype_node(&converter, *node, &floats);
    EACH (each, floats) {
        Value *value = *each;
        if (value->as_input && !value->tensor && value->type.dtype != converter.dtype)
            declare_dtype(value, value->type.dtype = converter.dtype);
        if (constant_of(value) && !value->producer)
            value->tensor = kept_finite(&converter, value->tensor);
        if (constant_of(value) && !convert_weight(&converter, value, converter.was[value->id]))
            return false;
    }
    EACH (value, floats)
        cast_for_readers(&converter, *value);
    rw->tally->already += !rw->tally->taken;
    return true;
}
