#include "io/export.h"

#include <stdlib.h>
#include <string.h>

typedef struct Exporter {
    Arena *arena, messages;
    Skeleton skeleton;
} Exporter;

static Onnx__GraphProto *export_graph(Exporter *exporter, const Graph *graph);

/* A message to fill in: a shallow copy of `origin`, which keeps the fields that the model does not
 * hold, unknown ones included; or an empty one. */
static void *message_like(Exporter *exporter, const void *origin,
                          const ProtobufCMessageDescriptor *schema)
{
    if (origin)
        return arena_copy(&exporter->messages, origin, 1, schema->sizeof_message);
    void *message = arena_alloc(&exporter->messages, 1, schema->sizeof_message);
    protobuf_c_message_init(schema, message);
    return message;
}

static Onnx__TensorProto *export_tensor(Exporter *exporter, Stub stub)
{
    Onnx__TensorProto *proto = message_like(exporter, NULL, &onnx__tensor_proto__descriptor);
    proto->has_data_type = true;
    proto->data_type = (int32_t)exporter->skeleton.stubs.count;
    PUSH(exporter->arena, &exporter->skeleton.stubs, stub);
    return proto;
}

#define COPY(pointer) arena_copy(&exporter->messages, pointer, 1, sizeof *(pointer))

/* An edit changes the element type or fixes sizes, and keeps the rest. */
static Onnx__TypeProto *edited_type(Exporter *exporter, const Onnx__TypeProto *old,
                                    const Declaration *declared)
{
    if (!old || old->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return (Onnx__TypeProto *)old;
    Onnx__TypeProto *type = COPY(old);
    Onnx__TypeProto__Tensor *tensor = COPY(old->tensor_type);
    type->tensor_type = tensor;
    tensor->elem_type = (int32_t)declared->dtype;
    if (!tensor->shape)
        return type;
    Onnx__TensorShapeProto *shape = COPY(tensor->shape);
    tensor->shape = shape;
    shape->dim = arena_copy(&exporter->messages, shape->dim, shape->n_dim, sizeof(void *));
    for (size_t i = 0; i < shape->n_dim; i++) {
        if (declared->dims[i].size >= 0) {
            shape->dim[i] = COPY(shape->dim[i]);
            shape->dim[i]->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            shape->dim[i]->dim_value = declared->dims[i].size;
        }
    }
    return type;
}

/* A declaration that a pass made gives the element type and the rank. */
static Onnx__TypeProto *new_type(Exporter *exporter, const Declaration *declared)
{
    Onnx__TypeProto *type = message_like(exporter, NULL, &onnx__type_proto__descriptor);
    type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    Onnx__TypeProto__Tensor *tensor =
        message_like(exporter, NULL, &onnx__type_proto__tensor__descriptor);
    type->tensor_type = tensor;
    tensor->has_elem_type = true;
    tensor->elem_type = (int32_t)declared->dtype;
    if (declared->rank == UNKNOWN_RANK)
        return type;
    Onnx__TensorShapeProto *shape =
        message_like(exporter, NULL, &onnx__tensor_shape_proto__descriptor);
    tensor->shape = shape;
    shape->n_dim = (size_t)declared->rank;
    shape->dim = arena_alloc(&exporter->messages, shape->n_dim, sizeof(void *));
    for (size_t i = 0; i < shape->n_dim; i++)
        shape->dim[i] =
            message_like(exporter, NULL, &onnx__tensor_shape_proto__dimension__descriptor);
    return type;
}

static Onnx__ValueInfoProto *export_declaration(Exporter *exporter, const Value *value,
                                                const Declaration *declared)
{
    Onnx__ValueInfoProto *proto =
        message_like(exporter, declared->origin, &onnx__value_info_proto__descriptor);
    proto->name = (char *)value->name;
    if (!declared->origin)
        proto->type = new_type(exporter, declared);
    else if (declared->is_edited)
        proto->type = edited_type(exporter, proto->type, declared);
    return proto;
}

static Onnx__AttributeProto *export_attr(Exporter *exporter, const Attr *attr)
{
    Onnx__AttributeProto *proto =
        message_like(exporter, attr->origin, &onnx__attribute_proto__descriptor);
    proto->name = (char *)attr->name;
    if (attr->origin && !holds_graphs(attr))
        return proto;
    proto->has_type = true;
    switch (attr->kind) {
    case ATTR_INT:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT;
        proto->has_i = true;
        proto->i = attr->i;
        break;
    case ATTR_FLOAT:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT;
        proto->has_f = true;
        proto->f = attr->f;
        break;
    case ATTR_STRING:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING;
        proto->has_s = true;
        proto->s = (ProtobufCBinaryData){.len = attr->count, .data = (uint8_t *)attr->s};
        break;
    case ATTR_INTS:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS;
        proto->n_ints = attr->count;
        proto->ints = (int64_t *)attr->ints;
        break;
    case ATTR_TENSOR:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR;
        proto->t = export_tensor(exporter, (Stub){.tensor = attr->tensor});
        break;
    case ATTR_GRAPH:
        proto->type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__GRAPH;
        proto->g = export_graph(exporter, attr->graphs[0]);
        break;
    case ATTR_GRAPHS:
        proto->graphs = NEW(&exporter->messages, Onnx__GraphProto *, attr->count);
        for (size_t i = 0; i < attr->count; i++)
            proto->graphs[i] = export_graph(exporter, attr->graphs[i]);
        break;
    default: abort(); /* no pass makes such an attribute */
    }
    return proto;
}

static char *name_of(const Value *value)
{
    return (char *)(value ? value->name : "");
}

/* Sets a repeated field of `proto` to `count` items, each the expression of `i`. */
#define FILL(proto, field, count, expression)                                                      \
    do {                                                                                           \
        (proto)->n_##field = (size_t)(count);                                                      \
        (proto)->field = arena_alloc(&exporter->messages, (proto)->n_##field, sizeof(void *));     \
        for (size_t i = 0; i < (proto)->n_##field; i++)                                            \
            (proto)->field[i] = (expression);                                                      \
    } while (0)

static Onnx__NodeProto *export_node(Exporter *exporter, const Node *node)
{
    Onnx__NodeProto *proto = message_like(exporter, node->origin, &onnx__node_proto__descriptor);
    proto->op_type = (char *)node->type;
    if (*node->domain)
        proto->domain = (char *)node->domain;
    if (*node->name)
        proto->name = (char *)node->name;
    if (node->annotations) {
        const Onnx__NodeProto *annotated = node->annotations;
        proto->doc_string = annotated->doc_string;
        proto->n_metadata_props = annotated->n_metadata_props;
        proto->metadata_props = annotated->metadata_props;
    }
    FILL(proto, input, node->input_count, name_of(node->inputs[i].value));
    FILL(proto, output, node->output_count, name_of(node->outputs[i]));
    FILL(proto, attribute, node->attrs.count, export_attr(exporter, &node->attrs.at[i]));
    return proto;
}

static Values described_values(Arena *arena, const Graph *graph)
{
    Values values = {0};
    EACH (value, graph->inputs)
        if ((*value)->described)
            PUSH(arena, &values, *value);
    EACH (value, graph->initializers)
        if ((*value)->described && !(*value)->as_input)
            PUSH(arena, &values, *value);
    EACH_NODE (node, graph)
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i) && output(node, i)->described)
                PUSH(arena, &values, output(node, i));
    return values;
}

static Onnx__GraphProto *export_graph(Exporter *exporter, const Graph *graph)
{
    Nodes nodes = {0};
    EACH_NODE (node, graph)
        PUSH(&exporter->messages, &nodes, node);
    Values described = described_values(&exporter->messages, graph);
    Value **inputs = graph->inputs.at, **weights = graph->initializers.at;
    Output **outputs = graph->outputs.at;

    Onnx__GraphProto *proto = message_like(exporter, graph->origin, &onnx__graph_proto__descriptor);
    if (!graph->origin)
        proto->name = (char *)graph->name;
    FILL(proto, node, nodes.count, export_node(exporter, nodes.at[i]));
    FILL(proto, initializer, graph->initializers.count,
         export_tensor(exporter,
                       (Stub){.tensor = weights[i]->tensor, .initializer = weights[i]->name}));
    FILL(proto, input, graph->inputs.count,
         export_declaration(exporter, inputs[i], inputs[i]->as_input));
    FILL(proto, output, graph->outputs.count,
         export_declaration(exporter, outputs[i]->use.value, outputs[i]->declared));
    FILL(proto, value_info, described.count,
         export_declaration(exporter, described.at[i], described.at[i]->described));
    return proto;
}

static Onnx__OperatorSetIdProto *export_opset(Exporter *exporter, const Opset *opset)
{
    Onnx__OperatorSetIdProto *proto =
        message_like(exporter, opset->origin, &onnx__operator_set_id_proto__descriptor);
    if (!opset->origin)
        proto->domain = (char *)opset->domain;
    proto->has_version = true;
    proto->version = opset->version;
    return proto;
}

Skeleton export_model(const Model *model, Arena *arena)
{
    Exporter *exporter = &(Exporter){.arena = arena};
    /* Messages that are carried through still hold the stubs that they were read with. */
    EACH (tensor, model->stored)
        PUSH(arena, &exporter->skeleton.stubs, (Stub){.tensor = *tensor});

    Onnx__ModelProto *proto = message_like(exporter, model->origin, &onnx__model_proto__descriptor);
    proto->ir_version = model->ir_version;
    proto->graph = export_graph(exporter, model->graph);
    FILL(proto, opset_import, model->opsets.count, export_opset(exporter, &model->opsets.at[i]));
    FILL(proto, functions, model->functions.count,
         (Onnx__FunctionProto *)model->functions.at[i].origin);
    append_message(&exporter->skeleton.bytes, &proto->base);
    arena_free(&exporter->messages);
    return exporter->skeleton;
}
