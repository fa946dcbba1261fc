#include "io/limits.h"

#include "io/cursor.h"
#include "io/payload.h"

typedef struct Census {
    Cursor cursor;
    size_t nodes, fields;
    Error damage;
} Census;

/* False as soon as a limit is passed or the file cannot be followed. */
static bool count(Census *census, const ProtobufCMessageDescriptor *schema, Field whole, int depth)
{
    census->nodes += schema == &onnx__node_proto__descriptor;
    if (depth > MAX_NESTING || census->nodes > MAX_NODES)
        return false;
    for (Field field = {.end = whole.content}; field.end < whole.end;) {
        census->cursor.position = field.end;
        if (!cursor_field(&census->cursor, whole.end, &field, &census->damage))
            return false;
        if (schema == &onnx__tensor_proto__descriptor && is_payload_field(field.number))
            continue;
        const ProtobufCMessageDescriptor *inner =
            field.wire_type == WIRE_BYTES
                ? message_in(protobuf_c_message_descriptor_get_field(schema, field.number))
                : NULL;
        if (++census->fields > MAX_FIELDS || (inner && !count(census, inner, field, depth + 1)))
            return false;
    }
    return true;
}

bool check_limits(const Source *source, Error *err)
{
    Field whole = {.end = (uint64_t)source->status.st_size};
    if (whole.end > MAX_MESSAGE_SIZE)
        return fail(err, "is larger than the 2 GiB that an ONNX model file can be");
    Census census = {{source}};
    count(&census, &onnx__model_proto__descriptor, whole, 0);
    if (census.nodes > MAX_NODES)
        return fail(err, "has more than the limit of %d nodes", MAX_NODES);
    return census.fields <= MAX_FIELDS ||
           fail(err, "has more than the limit of %d protobuf fields, apart from its weights",
                MAX_FIELDS);
}
