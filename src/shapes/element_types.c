/* A result's element type is the first of these that applies:
 *
 * 1. that of the subgraph's result, for If, Loop and their kin;
 * 2. the only type that its schema allows, such as bool for Less;
 * 3. that of an operand with the same type variable, such as the T of Add;
 * 4. the one that an attribute names, such as a Cast's `to`, or the operator's default;
 * 5. that of operand 0, for an operator that fills or reads a sequence or an optional. */
#include "shapes/element_types.h"

#include "base/text.h"

enum { NO_INPUT = -1 };

/* The results that a schema leaves open, where no attribute is there to say: they have the type of
 * `like_input` if that is given, or else the fallback. */
static const struct {
    const char *name;
    int like_input;
    Dtype fallback;
} open_results[] = {
    {.name = "Bernoulli", .like_input = 0},
    {.name = "BlackmanWindow", .like_input = NO_INPUT, .fallback = F32},
    {.name = "ConstantOfShape", .like_input = NO_INPUT, .fallback = F32},
    {.name = "DecoderMaskedMultiHeadAttention", .like_input = 0},
    {.name = "DequantizeLinear", .like_input = 1},
    {.name = "EyeLike", .like_input = 0},
    {.name = "GridSample", .like_input = 0},
    {.name = "HammingWindow", .like_input = NO_INPUT, .fallback = F32},
    {.name = "HannWindow", .like_input = NO_INPUT, .fallback = F32},
    {.name = "LayerNormalization", .like_input = NO_INPUT, .fallback = F32},
    {.name = "MatMulInteger16", .like_input = NO_INPUT, .fallback = I32},
    {.name = "MelWeightMatrix", .like_input = NO_INPUT, .fallback = F32},
    {.name = "MultiHeadAttention", .like_input = 0},
    {.name = "Multinomial", .like_input = NO_INPUT, .fallback = I32},
    {.name = "QGemm", .like_input = 8, .fallback = F32},
    {.name = "QuantizeLinear", .like_input = 2, .fallback = U8},
    {.name = "RandomNormal", .like_input = NO_INPUT, .fallback = F32},
    {.name = "RandomNormalLike", .like_input = 0},
    {.name = "RandomUniform", .like_input = NO_INPUT, .fallback = F32},
    {.name = "RandomUniformLike", .like_input = 0},
    {.name = "SequenceEmpty", .like_input = NO_INPUT, .fallback = F32},
    {.name = "SimplifiedLayerNormalization", .like_input = NO_INPUT, .fallback = F32},
    {.name = "SkipLayerNormalization", .like_input = NO_INPUT, .fallback = F32},
    {.name = "SkipSimplifiedLayerNormalization", .like_input = NO_INPUT, .fallback = F32},
};

/* The attributes by which operators name the type of a result. */
static const char *const type_attrs[] = {"to", "dtype", "output_dtype", "output_datatype",
                                         "stash_type"};

static Type element_type_of(const Type *type)
{
    return type ? (Type){.dtype = type->dtype, .item_dtype = type->item_dtype} : (Type){0};
}

/* The element type of a tensor, or of the tensors in a container. */
static Dtype innermost(const Type *type)
{
    if (!type)
        return NO_DTYPE;
    return type->dtype ? type->dtype : type->item_dtype;
}

static Type body_result(const Node *node, int result)
{
    size_t index = (size_t)result;
    if (equals(node->type, "Loop")) /* its body gives the condition first */
        index++;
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
    if (equals(owner->type, "Loop")) {
        enum { ITERATION, CONDITION };
        switch (index) {
        case ITERATION: return (Type){.dtype = I64};
        case CONDITION: return (Type){.dtype = BOOL};
        default: return element_type_of(operand(call, index));
        }
    }
    /* Before opset 9, a Scan's first operand was sequence_lens, which its body does not get. */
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

static bool name_starts_with(const Attr *attr, const char *prefix)
{
    return strncmp(attr->name, prefix, strlen(prefix)) == 0;
}

static Dtype named_by_attr(const Node *node)
{
    if (type_attr_of(node))
        return (Dtype)type_attr_of(node)->i;
    if (node->op == OP_Constant && node->attrs.count &&
        name_starts_with(node->attrs.at, "value_string"))
        return STRING;
    const Attr *fill = find_attr(node, "value", ATTR_TENSOR);
    return fill ? fill->tensor->dtype : NO_DTYPE;
}

/* The classifiers and encoders of ai.onnx.ml give labels of the type that they list. */
static Dtype label_type(const Node *node)
{
    EACH (attr, node->attrs) {
        if (!name_starts_with(attr, "classlabels_") && !name_starts_with(attr, "values_"))
            continue;
        switch (attr->kind) {
        case ATTR_INTS: return I64;
        case ATTR_FLOATS: return F32;
        case ATTR_TENSOR: return attr->tensor->dtype;
        default: return STRING;
        }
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
        int index = open_results[i].like_input;
        const Type *like = index == NO_INPUT ? NULL : operand(call, index);
        return like ? like->dtype : open_results[i].fallback;
    }
    if (equals(node->domain, "ai.onnx.ml"))
        return label_type(node);
    return NO_DTYPE;
}

/* NO_DTYPE unless the set has exactly one. */
static Dtype only_member(Dtypes set)
{
    return __builtin_popcount(set) == 1 ? (Dtype)__builtin_ctz(set) : NO_DTYPE;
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
    if (is_bound) /* but to operands whose types are not known */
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
