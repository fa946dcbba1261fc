#include "ir/classify.h"

#include "base/text.h"
#include "ir/conform.h"

#include <inttypes.h>

int64_t opset_for(const Node *node)
{
    /* ONNX Runtime needs no import for its own domains. */
    return MAX(model_opset(node->graph->model, node->domain), 1);
}

void refresh_schema(Node *node)
{
    int64_t opset = opset_for(node);
    if (node->schema_opset == opset)
        return;
    Schemas history = schemas_of(node->domain, node->type);
    node->schema_opset = opset;
    node->schema = schema_in_force(history, opset, UNRELEASED);
    /* A pass may make a node before it raises the opset. */
    if (!node->schema && !node->origin && history.count)
        node->schema = history.at;
}

/* Runtimes differ on what a 2 means in these. */
static bool is_odd_flag(const Attr *attr)
{
    static const char *flags[] = {"allowzero",
                                  "causal",
                                  "do_rotary",
                                  "exclusive",
                                  "fmod",
                                  "interleaved",
                                  "is_causal",
                                  "keepdims",
                                  "noop_with_empty_axes",
                                  "reverse",
                                  "rotary_interleaved",
                                  "transA",
                                  "transB",
                                  "transBatchA",
                                  "transBatchB",
                                  "upper"};
    return attr->kind == ATTR_INT && attr->i != 0 && attr->i != 1 &&
           is_among((Strings){.at = flags, .count = COUNT(flags)}, attr->name);
}

static bool is_understood(const Node *node, Error *why)
{
    const Schema *schema = node->schema;
    if (!schema)
        return fail(why, "opset %" PRId64 " does not have it", node->schema_opset);
    bool is_standard = !*schema->domain;
    if (node->schema_opset > (is_standard ? newest_opset() : schema->opset) ||
        schema->opset > REVIEWED_OPSET)
        return fail(why, "its meaning in opset %" PRId64 " is not known", node->schema_opset);
    EACH (attr, node->attrs)
        if (is_odd_flag(attr))
            return fail(why, "its attribute '%s' is neither 0 nor 1", attr->name);
        else if (!op_knows_attr(node->op, attr->name) && !is_default(schema, attr))
            return fail(why, "its attribute '%s' is not known", attr->name);
    for (int i = 0; i < node->input_count; i++) {
        const Parameter *parameter = parameter_at(schema->inputs, i);
        if (input(node, i) && !op_knows_input(node->op, i))
            return fail(why, "its input %d%s%s is not known", i, parameter ? ", " : "",
                        parameter ? parameter->name : "");
    }
    return has_form(schema, node, why) &&
           (output(node, 0) || node->op == OP_If || fail(why, "it has no output"));
}

/* What a Constant node with this attribute gives, if it is a dense tensor. */
static const Tensor *constant_in(Arena *arena, const Attr *attr)
{
    int64_t count = (int64_t)attr->count;
    const Attr *kept = arena_copy(arena, attr, 1, sizeof *attr);
    switch (attr->kind) {
    case ATTR_TENSOR: return attr->tensor;
    case ATTR_INT: return tensor_in_memory(arena, I64, 0, &count, &kept->i);
    case ATTR_FLOAT: return tensor_in_memory(arena, F32, 0, &count, &kept->f);
    case ATTR_INTS: return tensor_in_memory(arena, I64, 1, &count, attr->ints);
    case ATTR_FLOATS: return tensor_in_memory(arena, F32, 1, &count, attr->floats);
    default: return NULL;
    }
}

void classify_node(Node *node)
{
    Arena *arena = &node->graph->model->arena;
    refresh_schema(node);
    node->op = function_called_by(node) ? OP_UNKNOWN : op_named(node->domain, node->type);
    Error why;
    if (node->op != OP_UNKNOWN && !is_understood(node, &why)) {
        node->op = OP_UNKNOWN;
        node->opacity = arena_printf(arena, "%s", why.message);
    }
    if (node->op == OP_Constant && node->attrs.count == 1)
        output(node, 0)->tensor = constant_in(arena, node->attrs.at);
}
