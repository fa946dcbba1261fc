#include "io/scan.h"

#include "base/text.h"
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

/* A field that holds one message may occur many times, and protobuf then reads the parts as if they
 * were joined. protobuf-c's own merging loses unknown fields, so a skeleton has them joined. */
typedef struct Message {
    const ProtobufCMessageDescriptor *schema;
    const Field *parts;
    size_t part_count;
    int depth;
    bool is_metadata;     /* an entry of metadata_props */
    bool without_payload; /* a tensor whose elements stay in the file */
    uint64_t enveloped;   /* a bit for each of the schema's strings that held a NUL */
} Message;

static bool scan_message(Scanner *scanner, Message *message, Buffer *out);

static const ProtobufCFieldDescriptor *describe(const Message *message, Field field)
{
    return protobuf_c_message_descriptor_get_field(message->schema, field.number);
}

static bool scan_nested(Scanner *scanner, const Message *outer, const Field *parts, size_t count,
                        Buffer *out)
{
    const ProtobufCFieldDescriptor *known = describe(outer, parts[0]);
    Message inner = {.schema = message_in(known),
                     .parts = parts,
                     .part_count = count,
                     .depth = outer->depth + 1,
                     .is_metadata = equals(known->name, "metadata_props")};
    append_tag(out, known->id, WIRE_BYTES);
    buffer_extend(out, LENGTH_SIZE);
    size_t start = out->size;
    if (!scan_message(scanner, &inner, out))
        return false;
    for (size_t i = 0; i < LENGTH_SIZE; i++) {
        size_t digit = (out->size - start) >> (VARINT_BITS * i) & VARINT_DIGIT;
        out->bytes[start - LENGTH_SIZE + i] =
            (char)(digit | (i + 1 < LENGTH_SIZE ? VARINT_CONTINUES : 0));
    }
    return true;
}

static bool copy_field(Scanner *scanner, Field field, Buffer *out)
{
    return cursor_copy(&scanner->cursor, field.start, field.end, out, scanner->err);
}

static bool copy_in_envelope(Scanner *scanner, Field field, Buffer *out)
{
    append_tag(out, ENVELOPE, WIRE_BYTES);
    append_varint(out, field.end - field.start);
    return copy_field(scanner, field, out);
}

/* Whether nothing refers to a string, and it refers to nothing. */
static bool is_free_text(const Message *message, const char *name)
{
    return message->is_metadata || message->schema == &onnx__model_proto__descriptor ||
           equals(name, "doc_string") || equals(name, "denotation");
}

/* protobuf-c would cut a string at a NUL, and two names could become one. */
static bool scan_string(Scanner *scanner, Message *message, Field field, Buffer *out)
{
    const ProtobufCFieldDescriptor *known = describe(message, field);
    uint64_t bit = (uint64_t)1 << (known - message->schema->fields);
    size_t start = out->size, length = field.end - field.content;
    if (!copy_field(scanner, field, out))
        return false;
    /* The last occurrence of a string counts, so later ones must stay behind an envelope. */
    if (!(message->enveloped & bit) && !memchr(out->bytes + out->size - length, 0, length))
        return true;
    if (!is_free_text(message, known->name))
        return fail(scanner->err, "%s.%s at byte %" PRIu64 " contains a NUL character",
                    message->schema->short_name, known->name, field.start);
    message->enveloped |= bit;
    out->size = start;
    return copy_in_envelope(scanner, field, out);
}

/* A field that may be one part of a message is only added to `deferred`. */
static bool scan_field(Scanner *scanner, Message *message, Field field, Buffer *deferred,
                       Buffer *out)
{
    const ProtobufCFieldDescriptor *known = describe(message, field);
    if (!known)
        return field.wire_type == WIRE_GROUP || field.number == ENVELOPE
                   ? copy_in_envelope(scanner, field, out)
                   : copy_field(scanner, field, out);
    if (!fits_wire_type(known, field))
        return fail(scanner->err,
                    "is damaged, or not an ONNX model: %s.%s at byte %" PRIu64
                    " has the wrong encoding",
                    message->schema->short_name, known->name, field.start);
    if (known->type == PROTOBUF_C_TYPE_STRING)
        return scan_string(scanner, message, field, out);
    if (!message_in(known))
        return copy_field(scanner, field, out);
    if (known->label == PROTOBUF_C_LABEL_REPEATED)
        return scan_nested(scanner, message, &field, 1, out);
    APPEND(deferred, field);
    return true;
}

static bool share_a_oneof(const ProtobufCFieldDescriptor *a, const ProtobufCFieldDescriptor *b)
{
    return (a->flags & b->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
           a->quantifier_offset == b->quantifier_offset;
}

/* Scans one field's parts, of those deferred. Another member of a oneof drops the parts before it.
 */
static bool join_parts(Scanner *scanner, const Message *message,
                       const ProtobufCFieldDescriptor *known, const Buffer *deferred, Buffer *out)
{
    const Field *fields = (const void *)deferred->bytes;
    Buffer parts = {0};
    for (size_t i = 0; i < deferred->size / sizeof(Field); i++) {
        if (fields[i].number == known->id)
            APPEND(&parts, fields[i]);
        else if (share_a_oneof(known, describe(message, fields[i])))
            parts.size = 0;
    }
    bool ok = !parts.size || scan_nested(scanner, message, (const void *)parts.bytes,
                                         parts.size / sizeof(Field), out);
    buffer_free(&parts);
    return ok;
}

static bool scan_part(Scanner *scanner, Message *message, Field part, Buffer *deferred, Buffer *out)
{
    for (Field field = {.end = part.content}; field.end < part.end;) {
        scanner->cursor.position = field.end;
        if (!cursor_field(&scanner->cursor, part.end, &field, scanner->err))
            return false;
        if (!(message->without_payload && is_payload_field(field.number)) &&
            !scan_field(scanner, message, field, deferred, out))
            return false;
    }
    return true;
}

static bool scan_fields(Scanner *scanner, Message *message, Buffer *out)
{
    const ProtobufCMessageDescriptor *schema = message->schema;
    Buffer deferred = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < message->part_count; i++)
        ok = scan_part(scanner, message, message->parts[i], &deferred, out);
    for (unsigned i = 0; ok && deferred.size && i < schema->n_fields; i++)
        if (message_in(&schema->fields[i]))
            ok = join_parts(scanner, message, &schema->fields[i], &deferred, out);
    buffer_free(&deferred);
    return ok;
}

/* Finds a tensor's elements, if they are one large field that can stay where it is. A typed field
 * can only if the element type is known, since it is written out as raw data. */
static bool find_payload(Scanner *scanner, const Message *tensor, Field *payload)
{
    Cursor *cursor = &scanner->cursor;
    int count = 0;
    uint64_t dtype = NO_DTYPE;
    Field field, raw = {0};
    for (const Field *part = tensor->parts; part < tensor->parts + tensor->part_count; part++) {
        for (cursor->position = part->content; cursor->position < part->end;) {
            if (!cursor_field(cursor, part->end, &field, scanner->err))
                return false;
            if (is_payload_field(field.number)) {
                *payload = field;
                count++;
            }
            if (field.number == TENSOR_RAW_DATA)
                raw = field;
            if (field.number == TENSOR_DATA_TYPE && field.wire_type == WIRE_VARINT) {
                cursor->position = field.content;
                if (!cursor_varint(cursor, field.end, &dtype, scanner->err))
                    return false;
            }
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

static bool lift_tensor(Scanner *scanner, Message *message, Buffer *out)
{
    Model *model = scanner->model;
    Field payload = {0};
    if (!find_payload(scanner, message, &payload))
        return false;
    message->without_payload = payload.number != 0;
    Buffer head = {0};
    bool ok = scan_fields(scanner, message, &head);
    Onnx__TensorProto *proto = ok ? unpack_message(&model->arena, message->schema, &head) : NULL;
    buffer_free(&head);
    if (!proto)
        return ok && fail(scanner->err, "is damaged: bad tensor at byte %" PRIu64,
                          message->parts[0].start);

    const Tensor *tensor = import_tensor(model, &scanner->files, proto, payload, scanner->err);
    if (!tensor)
        return fail_in(scanner->err, "tensor '%s'", proto->name ? proto->name : "");
    append_tag(out, TENSOR_DATA_TYPE, WIRE_VARINT);
    append_varint(out, model->stored.count);
    PUSH(&model->arena, &model->stored, tensor);
    return true;
}

static bool scan_message(Scanner *scanner, Message *message, Buffer *out)
{
    if (message->depth > MAX_NESTING)
        return fail(scanner->err,
                    "is nested too deeply: more than %d messages, or about %d "
                    "subgraphs, at byte %" PRIu64,
                    MAX_NESTING, MAX_NESTING / LEVELS_PER_SUBGRAPH, message->parts[0].start);
    if (message->schema == &onnx__tensor_proto__descriptor)
        return lift_tensor(scanner, message, out);
    return scan_fields(scanner, message, out);
}

bool scan_model(Model *model, Buffer *skeleton, Error *err)
{
    const Source *source = model->sources.at[0];
    Scanner scanner = {.model = model,
                       .files = {.by_location = {.arena = &model->arena}},
                       .cursor = {.source = source},
                       .err = err};
    Field whole = {.end = source->status.size};
    Message message = {.schema = &onnx__model_proto__descriptor, .parts = &whole, .part_count = 1};
    return scan_message(&scanner, &message, skeleton);
}
