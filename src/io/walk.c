#include "io/walk.h"

#include "io/payload.h"

typedef struct Walk {
    Cursor cursor;
    VisitField *visit;
    void *context;
    Error damage;
} Walk;

static bool walk_message(Walk *walk, const ProtobufCMessageDescriptor *schema, Field whole,
                         int depth)
{
    if (depth > MAX_NESTING)
        return false;
    for (Field field = {.end = whole.content}; field.end < whole.end;) {
        walk->cursor.position = field.end;
        if (!cursor_field(&walk->cursor, whole.end, &field, &walk->damage))
            return false;
        if (schema == &onnx__tensor_proto__descriptor && is_payload_field(field.number))
            continue;
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(schema, field.number);
        /* To protobuf, a field of another encoding is an unknown one. */
        if (known && !fits_wire_type(known, field))
            known = NULL;
        if (!walk->visit(walk->context, &walk->cursor, schema, known, field) ||
            (message_in(known) && !walk_message(walk, message_in(known), field, depth + 1)))
            return false;
    }
    return true;
}

void walk_model(const Source *source, VisitField *visit, void *context)
{
    Walk walk = {.cursor = {.source = source}, .visit = visit, .context = context};
    Field whole = {.end = source->status.size};
    walk_message(&walk, &onnx__model_proto__descriptor, whole, 0);
}
