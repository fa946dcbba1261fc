#include "ir/conform.h"

#include "base/text.h"

#include <inttypes.h>

bool is_default(const Schema *schema, const Attr *attr)
{
    const AttrSchema *formal = attr_schema(schema, attr->name);
    if (!formal || !formal->has_default || formal->kind != attr->kind)
        return false;
    switch (attr->kind) {
    case ATTR_INT: return (double)attr->i == formal->default_number;
    case ATTR_FLOAT: return attr->f == (float)formal->default_number;
    default: return attr->count == strlen(attr->s) && equals(attr->s, formal->default_text);
    }
}

static bool has_attrs(const Schema *schema, const Node *node, Error *why)
{
    uint64_t given = 0;
    EACH (attr, node->attrs) {
        const AttrSchema *formal = attr_schema(schema, attr->name);
        if (!formal && strncmp(attr->name, "__", 2) == 0) /* ONNX leaves such names to tools */
            continue;
        if (!formal)
            return fail(why, "its attribute '%s' does not exist there", attr->name);
        uint64_t bit = (uint64_t)1 << (formal - schema->attrs.at);
        if (formal->kind != attr->kind || (given & bit))
            return fail(why, "its attribute '%s' is repeated, or of the wrong type", attr->name);
        given |= bit;
    }
    EACH (formal, schema->attrs)
        if (formal->is_required && !(given >> (formal - schema->attrs.at) & 1))
            return fail(why, "it lacks the attribute '%s'", formal->name);
    return true;
}

/* The inputs or the outputs of a node. */
typedef struct Side {
    const char *word;
    Parameters parameters;
    int count;
    Value *(*at)(const Node *node, int index);
} Side;

static Side inputs_of(const Schema *schema, const Node *node)
{
    return (Side){
        .word = "input", .parameters = schema->inputs, .count = node->input_count, .at = input};
}

static Side outputs_of(const Schema *schema, const Node *node)
{
    return (Side){
        .word = "output", .parameters = schema->outputs, .count = node->output_count, .at = output};
}

static bool has_operands(Side side, const Node *node, Error *why)
{
    for (int i = 0; i < MAX(side.count, (int)side.parameters.count); i++) {
        const Parameter *parameter = parameter_at(side.parameters, i);
        if (!parameter)
            return fail(why, "its %s %d does not exist there", side.word, i);
        if (parameter->arity == SINGLE && !side.at(node, i))
            return fail(why, "it lacks %s %d, %s", side.word, i, parameter->name);
    }
    return true;
}

bool has_form(const Schema *schema, const Node *node, Error *why)
{
    if (schema->is_removed)
        return fail(why, "it was removed in opset %" PRId64, schema->opset);
    Side inputs = inputs_of(schema, node);
    for (int i = 0; i < inputs.count; i++) {
        const Parameter *parameter = parameter_at(inputs.parameters, i);
        if (parameter && parameter->arity == VARIADIC && !input(node, i))
            return fail(why, "it lacks input %d", i);
    }
    return has_attrs(schema, node, why) && has_operands(inputs, node, why) &&
           has_operands(outputs_of(schema, node), node, why);
}

static bool bind(const Schema *schema, Side side, const Node *node, Binding *binding, Error *why)
{
    for (int i = 0; i < side.count; i++) {
        const Parameter *parameter = parameter_at(side.parameters, i);
        Dtype dtype = side.at(node, i) ? side.at(node, i)->type.dtype : NO_DTYPE;
        if (!parameter || !dtype)
            continue;
        if (!has_dtype(schema->variables.at[parameter->variable].tensors, dtype))
            return fail(why, "its %s %s cannot be %s", side.word, parameter->name,
                        dtype_name(dtype));
        if (parameter->arity == MIXED)
            continue;
        Dtype *bound = &binding->types[parameter->variable];
        if (*bound && *bound != dtype)
            return fail(why, "its %s %s is %s, and must be %s", side.word, parameter->name,
                        dtype_name(dtype), dtype_name(*bound));
        *bound = dtype;
    }
    return true;
}

bool has_types(const Schema *schema, const Node *node, Binding *binding, Error *why)
{
    *binding = (Binding){0};
    return bind(schema, inputs_of(schema, node), node, binding, why) &&
           bind(schema, outputs_of(schema, node), node, binding, why);
}

bool conforms(const Schema *schema, const Node *node, Binding *binding, Error *why)
{
    return has_form(schema, node, why) && has_types(schema, node, binding, why);
}
