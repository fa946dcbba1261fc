#include "shapes/element_types.h"

#include "base/text.h"

/* The results that a schema leaves open, where no attribute is there to say: they have the type of
 * this input if it is given, or else the fallback. */
static const struct {
    const char *name;
    int input; /* -1 for none */
    Dtype fallback;
} open_results[] = {
    {"Bernoulli", 0},
    {"BlackmanWindow", -1, F32},
    {"ConstantOfShape", -1, F32},
    {"DecoderMaskedMultiHeadAttention", 0},
    {"DequantizeLinear", 1},
    {"EyeLike", 0},
    {"GridSample", 0},
    {"HammingWindow", -1, F32},
    {"HannWindow", -1, F32},
    {"LayerNormalization", -1, F32},
    {"MatMulInteger16", -1, I32},
    {"MelWeightMatrix", -1, F32},
    {"MultiHeadAttention", 0},
    {"Multinomial", -1, I32},
    {"QGemm", 8, F32},
    {"QuantizeLinear", 2, U8},
    {"RandomNormal", -1, F32},
    {"RandomNormalLike", 0},
    {"RandomUniform", -1, F32},
    {"RandomUniformLike", 0},
    {"SequenceEmpty", -1, F32},
    {"SimplifiedLayerNormalization", -1, F32},
    {"SkipLayerNormalization", -1, F32},
    {"SkipSimplifiedLayerNormalization", -1, F32},
};

/* The attributes by which operators name the type of a result. */
static const char *const type_attrs[] = {"to", "dtype", "output_dtype", "output_datatype",
                                         "stash_type"};

static Type element_type_of(const Type *type)
{
    return type ? (Type){.dtype = type->dtype, .item_dtype = type->item_dtype} : (Type){0};
}

static Dtype innermost(const Type *type)
{
    return !type ? NO_DTYPE : type->dtype ? type->dtype : type->item_dtype;
}

static Type body_result(const Node *node, int result)
{
    bool is_loop = equals(node->type, "Loop");
    size_t index = (size_t)result + (is_loop ? 1 : 0); /* a Loop's body gives its condition first */
    EACH (attr, node->attrs) {
        if (attr->kind != ATTR_GRAPH || index >= attr->graphs[0]->outputs.count)
            continue;
        const Output *out = attr->graphs[0]->outputs.at[index];
        Type type = element_type_of(&out->use.value->type);
        if (!innermost(&type))
            type = (Type){.dtype = out->declared->dtype, .item_dtype = out->declared->item_dtype};
        if (innermost(&type))
            return equals(node->type, "SequenceMap") ? (Type){.item_dtype = type.dtype} : type;
    }
    return (Type){0};
}

Type body_input_type(const Node *owner, int index)
{
    Call call = {.node = owner};
    if (equals(owner->type, "Loop"))
        return index < 2 ? (Type){.dtype = index == 0 ? I64 : BOOL}
                         : element_type_of(operand(call, index));
    bool has_lengths = equals(owner->type, "Scan") && owner->schema && owner->schema->opset < 9;
    if (equals(owner->type, "Scan") || equals(owner->type, "SequenceMap"))
        return (Type){.dtype = innermost(operand(call, has_lengths ? index + 1 : index))};
    return (Type){0};
}

const Attr *type_attr_of(const Node *node)
{
    EACH (attr, node->attrs)
        for (size_t i = 0; i < COUNT(type_attrs); i++)
            if (attr->kind == ATTR_INT && attr->i && equals(attr->name, type_attrs[i]))
                return attr;
    return NULL;
}

static Dtype named_by_attr(const Node *node)
{
    if (type_attr_of(node))
        return (Dtype)type_attr_of(node)->i;
    if (node->op == OP_Constant && node->attrs.count &&
        strncmp(node->attrs.at->name, "value_string", strlen("value_string")) == 0)
        return STRING;
    const Attr *fill = find_attr(node, "value", ATTR_TENSOR);
    return fill ? fill->tensor->dtype : NO_DTYPE;
}

/* The classifiers and encoders of ai.onnx.ml give labels of the type that they list. */
static Dtype label_type(const Node *node)
{
    EACH (attr, node->attrs) {
        bool lists_labels = strncmp(attr->name, "classlabels_", strlen("classlabels_")) == 0 ||
                            strncmp(attr->name, "values_", strlen("values_")) == 0;
        if (lists_labels)
            return attr->kind == ATTR_INTS     ? I64
                   : attr->kind == ATTR_FLOATS ? F32
                   : attr->kind == ATTR_TENSOR ? attr->tensor->dtype
                                               : STRING;
    }
    return NO_DTYPE;
}

static Dtype open_result(Call call)
{
    const Node *node = call.node;
    if (named_by_attr(node))
        return named_by_attr(node);
    for (size_t i = 0; i < COUNT(open_results); i++) {
        if (!equals(open_results[i].name, node->type))
            continue;
        const Type *like = open_results[i].input < 0 ? NULL : operand(call, open_results[i].input);
        return like ? like->dtype : open_results[i].fallback;
    }
    if (equals(node->domain, "ai.onnx.ml"))
        return label_type(node);
    return NO_DTYPE;
}

static Dtype only_member(Dtypes set)
{
    return set && !(set & (set - 1)) ? (Dtype)__builtin_ctz(set) : NO_DTYPE;
}

Type result_element_type(Call call, int result)
{
    const Node *node = call.node;
    const Schema *schema = node->schema;
    const Parameter *parameter = schema ? parameter_at(schema->outputs, result) : NULL;
    if (!parameter)
        return (Type){0};
    if (parameter->arity != SINGLE && parameter->arity != OPTIONAL && has_subgraphs(node))
        return body_result(node, result);
    if (parameter->arity == MIXED)
        return (Type){0};

    const TypeVariable *variable = &schema->variables.at[parameter->variable];
    if (only_member(variable->tensors) && !variable->has_containers)
        return (Type){.dtype = only_member(variable->tensors)};
    bool is_bound = false;
    for (int i = 0; i < node->input_count; i++) {
        const Parameter *formal = parameter_at(schema->inputs, i);
        if (!operand(call, i) || !formal || formal->variable != parameter->variable)
            continue;
        is_bound = true;
        if (innermost(operand(call, i)))
            return variable->has_containers ? element_type_of(operand(call, i))
                                            : (Type){.dtype = innermost(operand(call, i))};
    }
    if (is_bound)
        return (Type){0};

    /* What is left puts tensors into a container, takes them out, or chooses a type. */
    Dtype chosen = open_result(call);
    const Parameter *first = parameter_at(schema->inputs, 0);
    bool unpacks = first && schema->variables.at[first->variable].has_containers;
    if (!chosen && (unpacks || variable->has_containers) && !equals(node->domain, "ai.onnx.ml"))
        chosen = innermost(operand(call, 0));
    /* An optional may hold a tensor or a sequence, and which is not tracked. */
    if (variable->has_containers)
        return (Type){.item_dtype = chosen};
    return (Type){.dtype = chosen};
}
