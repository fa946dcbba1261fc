#include "io/scan.h"

#include "io/cursor.h"
#include "io/payload.h"

#include <inttypes.h>
#include <string.h>

/* A message's length is written before it is known, as a varint of fixed size. */
enum { LENGTH_SIZE = 5 };

typedef struct Scanner {
    Model *model;
    DataFiles files;
    Cursor cursor;
    Error *err;
} Scanner;

static bool scan_message(Scanner *scanner, const ProtobufCMessageDescriptor *schema, Field whole,
                         int depth, Buffer *out);

static bool has_wire_type_of(const ProtobufCFieldDescriptor *known, Field field)
{
    switch (known->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE: return field.wire_type == WIRE_BYTES;
    default: break;
    }
    if (field.wire_type == WIRE_BYTES)
        return known->label == PROTOBUF_C_LABEL_REPEATED;
    return field.wire_type == (known->type == PROTOBUF_C_TYPE_FLOAT    ? WIRE_FIXED32
                               : known->type == PROTOBUF_C_TYPE_DOUBLE ? WIRE_FIXED64
                                                                       : WIRE_VARINT);
}

static bool scan_field(Scanner *scanner, const ProtobufCMessageDescriptor *schema, Field field,
                       int depth, Buffer *out)
{
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(schema, field.number);
    if (known && !has_wire_type_of(known, field))
        return fail(scanner->err,
                    "is damaged, or not an ONNX model: %s.%s at byte %" PRIu64
                    " has the wrong encoding",
                    schema->short_name, known->name, field.start);
    if (!message_in(known)) {
        if (!cursor_copy(&scanner->cursor, field.start, field.end, out, scanner->err))
            return false;
        /* protobuf-c would cut the string there, and two names could become one. */
        size_t size = field.end - field.content;
        if (known && known->type == PROTOBUF_C_TYPE_STRING &&
            memchr(out->bytes + out->size - size, 0, size))
            return fail(scanner->err, "%s.%s at byte %" PRIu64 " contains a NUL character",
                        schema->short_name, known->name, field.start);
        return true;
    }
    append_tag(out, field.number, WIRE_BYTES);
    buffer_extend(out, LENGTH_SIZE);
    size_t start = out->size;
    if (!scan_message(scanner, message_in(known), field, depth + 1, out))
        return false;
    for (size_t i = 0; i < LENGTH_SIZE; i++) {
        size_t digit = (out->size - start) >> (7 * i) & 0x7f;
        out->bytes[start - LENGTH_SIZE + i] = (char)(digit | (i + 1 < LENGTH_SIZE ? 0x80 : 0));
    }
    return true;
}

/* Finds a tensor's elements, if they are one large field that can stay where it is. A typed field
 * can only if the element type is known, since it is written out as raw data. */
static bool find_payload(Scanner *scanner, Field whole, Field *payload)
{
    int count = 0;
    uint64_t dtype = NO_DTYPE;
    Field field, raw = {0};
    for (scanner->cursor.position = whole.content; scanner->cursor.position < whole.end;) {
        if (!cursor_field(&scanner->cursor, whole.end, &field, scanner->err))
            return false;
        if (is_payload_field(field.number)) {
            *payload = field;
            count++;
        }
        if (field.number == TENSOR_RAW_DATA)
            raw = field;
        if (field.number == TENSOR_DATA_TYPE && field.wire_type == WIRE_VARINT) {
            scanner->cursor.position = field.content;
            if (!cursor_varint(&scanner->cursor, field.end, &dtype, scanner->err))
                return false;
        }
    }
    if (raw.number)
        *payload = raw;
    bool can_stay = raw.number || (count == 1 && dtype_bits((Dtype)dtype));
    if (!can_stay || payload->wire_type != WIRE_BYTES ||
        payload->end - payload->content < SMALL_TENSOR)
        *payload = (Field){0};
    return true;
}

/* Copies a message's fields, less the elements of a tensor if those stay in the file. */
static bool scan_fields(Scanner *scanner, const ProtobufCMessageDescriptor *schema, Field whole,
                        bool without_payload, int depth, Buffer *out)
{
    uint64_t seen = 0;
    for (Field field = {.end = whole.content}; field.end < whole.end;) {
        scanner->cursor.position = field.end;
        if (!cursor_field(&scanner->cursor, whole.end, &field, scanner->err))
            return false;
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(schema, field.number);
        if (message_in(known) && known->label != PROTOBUF_C_LABEL_REPEATED) {
            uint64_t bit = (uint64_t)1 << (known - schema->fields);
            if (seen & bit)
                return fail(scanner->err, "is damaged: a %s has a second %s at byte %" PRIu64,
                            schema->short_name, known->name, field.start);
            seen |= bit;
        }
        if (!(without_payload && is_payload_field(field.number)) &&
            !scan_field(scanner, schema, field, depth, out))
            return false;
    }
    return true;
}

static bool lift_tensor(Scanner *scanner, Field whole, int depth, Buffer *out)
{
    Model *model = scanner->model;
    const ProtobufCMessageDescriptor *schema = &onnx__tensor_proto__descriptor;
    Field payload = {0};
    Buffer head = {0};
    bool ok = find_payload(scanner, whole, &payload) &&
              scan_fields(scanner, schema, whole, payload.number, depth, &head);
    Onnx__TensorProto *proto = ok ? unpack_message(&model->arena, schema, &head) : NULL;
    buffer_free(&head);
    if (!proto)
        return ok && fail(scanner->err, "is damaged: bad tensor at byte %" PRIu64, whole.start);

    const Tensor *tensor = import_tensor(model, &scanner->files, proto, payload, scanner->err);
    if (!tensor)
        return fail_in(scanner->err, "tensor '%s'", proto->name ? proto->name : "");
    append_tag(out, TENSOR_DATA_TYPE, WIRE_VARINT);
    append_varint(out, model->stored.count);
    PUSH(&model->arena, &model->stored, tensor);
    return true;
}

static bool scan_message(Scanner *scanner, const ProtobufCMessageDescriptor *schema, Field whole,
                         int depth, Buffer *out)
{
    if (depth > MAX_NESTING)
        return fail(scanner->err,
                    "is nested too deeply: more than %d messages, or about %d "
                    "subgraphs, at byte %" PRIu64,
                    MAX_NESTING, MAX_NESTING / 3, whole.start);
    if (schema == &onnx__tensor_proto__descriptor)
        return lift_tensor(scanner, whole, depth, out);
    return scan_fields(scanner, schema, whole, false, depth, out);
}

bool scan_model(Model *model, Buffer *skeleton, Error *err)
{
    const Source *source = model->sources.at[0];
    Scanner scanner = {model, {{&model->arena}}, {source}, err};
    Field whole = {.end = (uint64_t)source->status.st_size};
    return scan_message(&scanner, &onnx__model_proto__descriptor, whole, 0, skeleton);
}
