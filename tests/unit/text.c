/* Recursive descent into protobuf-c messages. The first fault moves the cursor to the end of the
 * text, where every loop stops, so no function here has an error path. */
#include "text.h"

#include "weights/tensor.h"

#include <ctype.h>
#include <onnx.pb-c.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INVENTED = 1 << 18, PERIOD = 61 };

typedef struct Parser {
    Arena arena;
    const char *text, *at;
    bool failed;
    Error *err;
} Parser;

static void *new_message(Parser *p, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_alloc(&p->arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

/* Room for one more item. The capacity is the count, rounded up to a power of two. */
static void *with_room(Parser *p, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;
    void *grown = arena_alloc(&p->arena, MAX(2 * count, 1), size);
    return count ? memcpy(grown, items, count * size) : grown;
}

#define MESSAGE(p, name) new_message(p, &onnx__##name##__descriptor)
#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))
#define ADD(p, message, field, item)                                                               \
    ((message)->field =                                                                            \
         with_room(p, (message)->field, (message)->n_##field, sizeof *(message)->field),           \
     (message)->field[(message)->n_##field] = (item), (message)->n_##field++)
#define KIND(name) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##name

static void expected(Parser *p, const char *what)
{
    int line = 1;
    for (const char *c = p->text; c < p->at; c++)
        if (*c == '\n')
            line++;
    if (!p->failed)
        error_set(p->err, "line %d: expected %s at '%.20s'", line, what, p->at);
    p->failed = true;
    p->at += strlen(p->at);
}

static char peek(Parser *p)
{
    while (isspace((unsigned char)*p->at) || *p->at == '#')
        p->at += *p->at == '#' ? strcspn(p->at, "\n") : 1;
    return *p->at;
}

static bool take(Parser *p, const char *token)
{
    bool found = peek(p) && strncmp(p->at, token, strlen(token)) == 0;
    if (found)
        p->at += strlen(token);
    return found;
}

static void expect(Parser *p, const char *token)
{
    if (!take(p, token))
        expected(p, token);
}

/* Whether a list that ends in `close` has another item, after the `count` so far. */
static bool has_item(Parser *p, size_t count, const char *close)
{
    if (take(p, close))
        return false;
    if (count)
        expect(p, ",");
    return !p->failed;
}

static int word_length(const char *text)
{
    int length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

/* word | "string" */
static char *parse_name(Parser *p)
{
    Buffer name = {0};
    if (take(p, "\"")) {
        for (; *p->at && *p->at != '"'; p->at++) {
            if (p->at[0] == '\\' && p->at[1])
                p->at++;
            buffer_append(&name, p->at, 1);
        }
        expect(p, "\"");
    } else {
        buffer_append(&name, p->at, (size_t)word_length(p->at));
        p->at += name.size;
        if (!name.size)
            expected(p, "a name");
    }
    return buffer_finish(&name, &p->arena);
}

static Number parse_number(Parser *p, bool is_float)
{
    char *end;
    peek(p);
    Number number =
        is_float ? (Number){.f = strtod(p->at, &end)} : (Number){.i = strtoll(p->at, &end, 10)};
    if (end == p->at)
        expected(p, "a number");
    else
        p->at = end;
    return number;
}

static Dtype next_dtype(Parser *p)
{
    peek(p);
    return dtype_named(arena_printf(&p->arena, "%.*s", word_length(p->at), p->at));
}

/* number | name | ? */
static Onnx__TensorShapeProto__Dimension *parse_dim(Parser *p)
{
    Onnx__TensorShapeProto__Dimension *dim = MESSAGE(p, tensor_shape_proto__dimension);
    if (isdigit((unsigned char)peek(p))) {
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dim->dim_value = parse_number(p, false).i;
    } else if (!take(p, "?")) {
        dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
        dim->dim_param = parse_name(p);
    }
    return dim;
}

/* dtype | dtype[] | dtype[dim, ...]: a scalar, a tensor of unknown rank, or one with these axes */
static Onnx__TypeProto__Tensor *parse_type(Parser *p)
{
    Onnx__TypeProto__Tensor *type = MESSAGE(p, type_proto__tensor);
    SET(type, elem_type, (int32_t)next_dtype(p));
    if (!type->elem_type)
        expected(p, "a type");
    p->at += word_length(p->at);
    if (take(p, "[]"))
        return type;
    type->shape = MESSAGE(p, tensor_shape_proto);
    if (take(p, "["))
        while (has_item(p, type->shape->n_dim, "]"))
            ADD(p, type->shape, dim, parse_dim(p));
    return type;
}

Dtype written_dtype(Dtype dtype)
{
    return dtype_is_number(dtype) ? dtype : U8;
}

/* For a tensor that was printed without its elements. No two tensors get the same ones. */
static void invent_elements(Parser *p, const Onnx__TensorProto *tensor, Buffer *bytes)
{
    int64_t count = count_elements((int)tensor->n_dims, tensor->dims);
    if (count < 0 || count > MOST_INVENTED)
        expected(p, "the elements of so large a tensor");
    if (p->failed)
        return;
    size_t size = ((size_t)count * dtype_bits((Dtype)tensor->data_type) + 7) / 8;
    Dtype dtype = written_dtype((Dtype)tensor->data_type);
    size_t item = dtype_bits(dtype) / 8;
    char *elements = buffer_extend(bytes, size);
    uint32_t seed = (uint32_t)(p->at - p->text);
    for (size_t i = 0; i < MIN(size / item, PERIOD); i++) {
        int n = next_byte(&seed) % 128;
        number_store(dtype, elements, i,
                     dtype_is_float(dtype) ? (Number){.f = n / 64.0 - 1} : (Number){.i = n});
    }
    for (size_t done = PERIOD * item; done < size; done *= 2)
        memcpy(elements + done, elements, MIN(done, size - done));
}

/* {number, ...} or, literally, {...} */
static Onnx__TensorProto *parse_tensor(Parser *p, const Onnx__TypeProto__Tensor *type, char *name)
{
    Onnx__TensorProto *tensor = MESSAGE(p, tensor_proto);
    Dtype dtype = written_dtype((Dtype)type->elem_type);
    tensor->name = name;
    SET(tensor, data_type, type->elem_type);
    for (size_t i = 0; type->shape && i < type->shape->n_dim; i++)
        ADD(p, tensor, dims, type->shape->dim[i]->dim_value);
    if (!dtype_bits((Dtype)type->elem_type))
        expected(p, "a tensor of a type that can be printed");

    Buffer bytes = {0};
    expect(p, "{");
    if (take(p, "..."))
        invent_elements(p, tensor, &bytes);
    while (has_item(p, bytes.size, "}"))
        number_store(dtype, buffer_extend(&bytes, dtype_bits(dtype) / 8), 0,
                     parse_number(p, dtype_is_float(dtype)));
    tensor->has_raw_data = true;
    tensor->raw_data.len = bytes.size;
    tensor->raw_data.data = (uint8_t *)buffer_finish(&bytes, &p->arena);
    return tensor;
}

/* type name */
static Onnx__ValueInfoProto *parse_declaration(Parser *p)
{
    Onnx__ValueInfoProto *info = MESSAGE(p, value_info_proto);
    info->type = MESSAGE(p, type_proto);
    info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    info->type->tensor_type = parse_type(p);
    info->name = parse_name(p);
    return info;
}

static bool is_float_next(Parser *p)
{
    peek(p);
    char after_digits = p->at[strspn(p->at, "+-0123456789")];
    return after_digits && strchr(".ein", after_digits);
}

/* A graph starts with any name, and then its inputs. */
static bool is_graph_next(Parser *p)
{
    if (peek(p) != '"' && !word_length(p->at))
        return false;
    const char *start = p->at;
    parse_name(p);
    bool is_graph = peek(p) == '(';
    if (!p->failed)
        p->at = start;
    return is_graph;
}

static Onnx__GraphProto *parse_graph(Parser *p);

/* name = ([number, ...] | "string" | type {number, ...} | graph | number) */
static Onnx__AttributeProto *parse_attribute(Parser *p)
{
    Onnx__AttributeProto *attr = MESSAGE(p, attribute_proto);
    attr->name = parse_name(p);
    expect(p, "=");
    if (take(p, "[")) {
        SET(attr, type, is_float_next(p) ? KIND(FLOATS) : KIND(INTS));
        while (attr->type == KIND(FLOATS) && has_item(p, attr->n_floats, "]"))
            ADD(p, attr, floats, (float)parse_number(p, true).f);
        while (attr->type == KIND(INTS) && has_item(p, attr->n_ints, "]"))
            ADD(p, attr, ints, parse_number(p, false).i);
    } else if (is_graph_next(p)) {
        SET(attr, type, KIND(GRAPH));
        attr->g = parse_graph(p);
    } else if (peek(p) == '"') {
        char *text = parse_name(p);
        SET(attr, type, KIND(STRING));
        SET(attr, s, ((ProtobufCBinaryData){.len = strlen(text), .data = (uint8_t *)text}));
    } else if (next_dtype(p)) {
        SET(attr, type, KIND(TENSOR));
        attr->t = parse_tensor(p, parse_type(p), NULL);
    } else if (is_float_next(p)) {
        SET(attr, type, KIND(FLOAT));
        SET(attr, f, (float)parse_number(p, true).f);
    } else {
        SET(attr, type, KIND(INT));
        SET(attr, i, parse_number(p, false).i);
    }
    return attr;
}

/* name, ... = domain.Type <attribute, ...> (name, ...) */
static Onnx__NodeProto *parse_node(Parser *p)
{
    Onnx__NodeProto *node = MESSAGE(p, node_proto);
    while (has_item(p, node->n_output, "="))
        ADD(p, node, output, parse_name(p));
    for (node->op_type = parse_name(p); take(p, "."); node->op_type = parse_name(p))
        node->domain = node->domain ? arena_printf(&p->arena, "%s.%s", node->domain, node->op_type)
                                    : node->op_type;
    if (take(p, "<"))
        while (has_item(p, node->n_attribute, ">"))
            ADD(p, node, attribute, parse_attribute(p));
    expect(p, "(");
    while (has_item(p, node->n_input, ")"))
        ADD(p, node, input, parse_name(p));
    return node;
}

/* name (declaration, ...) => (declaration, ...) <declaration [= tensor], ...> { node ... } */
static Onnx__GraphProto *parse_graph(Parser *p)
{
    Onnx__GraphProto *graph = MESSAGE(p, graph_proto);
    graph->name = parse_name(p);
    expect(p, "(");
    while (has_item(p, graph->n_input, ")"))
        ADD(p, graph, input, parse_declaration(p));
    expect(p, "=>");
    expect(p, "(");
    while (has_item(p, graph->n_output, ")"))
        ADD(p, graph, output, parse_declaration(p));
    bool has_locals = take(p, "<");
    while (has_locals && has_item(p, graph->n_initializer + graph->n_value_info, ">")) {
        Onnx__ValueInfoProto *info = parse_declaration(p);
        if (take(p, "="))
            ADD(p, graph, initializer, parse_tensor(p, info->type->tensor_type, info->name));
        else
            ADD(p, graph, value_info, info);
    }
    expect(p, "{");
    while (!p->failed && !take(p, "}"))
        ADD(p, graph, node, parse_node(p));
    return graph;
}

/* "domain" : version */
static Onnx__OperatorSetIdProto *parse_opset(Parser *p)
{
    Onnx__OperatorSetIdProto *opset = MESSAGE(p, operator_set_id_proto);
    opset->domain = parse_name(p);
    expect(p, ":");
    SET(opset, version, parse_number(p, false).i);
    return opset;
}

/* <ir_version: number, opset_import: [opset, ...]> graph */
static Onnx__ModelProto *parse_model(Parser *p)
{
    Onnx__ModelProto *model = MESSAGE(p, model_proto);
    expect(p, "<ir_version:");
    SET(model, ir_version, parse_number(p, false).i);
    expect(p, ",");
    expect(p, "opset_import:");
    expect(p, "[");
    while (has_item(p, model->n_opset_import, "]"))
        ADD(p, model, opset_import, parse_opset(p));
    expect(p, ">");
    model->graph = parse_graph(p);
    if (peek(p))
        expected(p, "the end");
    return model;
}

bool encode_text(const char *text, Buffer *out, Error *err)
{
    Parser parser = {.text = text, .at = text, .err = err};
    const Onnx__ModelProto *model = parse_model(&parser);
    if (!parser.failed)
        onnx__model_proto__pack(model,
                                buffer_extend(out, onnx__model_proto__get_packed_size(model)));
    arena_free(&parser.arena);
    return !parser.failed;
}
