#include "io/cursor.h"

#include <inttypes.h>

enum { MAX_FIELD_NUMBER = (1 << 29) - 1 };

/* The bytes at `start`, of which `size` must fit the window and lie within the file. */
static const uint8_t *view(Cursor *cursor, uint64_t start, size_t size, Error *err)
{
    if (start < cursor->window_start || start + size > cursor->window_start + cursor->window_size) {
        cursor->window_start = start;
        cursor->window_size = MIN(sizeof cursor->window, cursor->source->status.size - start);
        if (!source_read(cursor->source, cursor->window, cursor->window_size, start, err))
            return NULL;
    }
    return cursor->window + (start - cursor->window_start);
}

static bool overrun(const Cursor *cursor, uint64_t start, uint64_t end, Error *err)
{
    if (end == cursor->source->status.size)
        return fail(err,
                    "is truncated, or not an ONNX model: the field at byte %" PRIu64
                    " runs past the end of the file",
                    start);
    return fail(err, "is damaged: the field at byte %" PRIu64 " runs past its message", start);
}

bool cursor_varint(Cursor *cursor, uint64_t end, uint64_t *value, Error *err)
{
    size_t size = MIN(MAX_VARINT_SIZE, end - cursor->position);
    const uint8_t *start = view(cursor, cursor->position, size, err), *at = start;
    if (!start)
        return false;
    if (!take_varint(&at, start + size, value))
        return overrun(cursor, cursor->position, end, err);
    cursor->position += (uint64_t)(at - start);
    return true;
}

static bool no_field_at(uint64_t start, Error *err)
{
    return fail(err, "is damaged, or not an ONNX model: no field starts at byte %" PRIu64, start);
}

/* Like cursor_field(), but the two ends of a group count as fields without content. */
static bool take_item(Cursor *cursor, uint64_t end, Field *field, Error *err)
{
    uint64_t start = cursor->position, tag, ignored;
    if (!cursor_varint(cursor, end, &tag, err))
        return false;
    unsigned type = tag & WIRE_TYPE_MASK;
    uint64_t number = tag >> WIRE_TYPE_BITS, size = fixed_size(type);
    if (type > WIRE_FIXED32 || number == 0 || number > MAX_FIELD_NUMBER)
        return no_field_at(start, err);
    if (type == WIRE_BYTES && !cursor_varint(cursor, end, &size, err))
        return false;
    *field = (Field){
        .number = (uint32_t)number, .wire_type = type, .start = start, .content = cursor->position};
    if (type == WIRE_VARINT && !cursor_varint(cursor, end, &ignored, err))
        return false;
    if (size > end - cursor->position)
        return overrun(cursor, start, end, err);
    cursor->position += size;
    field->end = cursor->position;
    return true;
}

/* A group has no length: it runs to the end tag with its number. */
static bool skip_group(Cursor *cursor, uint64_t end, Field *group, int depth, Error *err)
{
    if (depth > MAX_NESTING)
        return no_field_at(group->start, err);
    Field item;
    do {
        if (cursor->position == end)
            return overrun(cursor, group->start, end, err);
        if (!take_item(cursor, end, &item, err) ||
            (item.wire_type == WIRE_GROUP && !skip_group(cursor, end, &item, depth + 1, err)))
            return false;
    } while (item.wire_type != WIRE_GROUP_END);
    group->end = cursor->position;
    return item.number == group->number || no_field_at(item.start, err);
}

bool cursor_field(Cursor *cursor, uint64_t end, Field *field, Error *err)
{
    if (!take_item(cursor, end, field, err))
        return false;
    if (field->wire_type == WIRE_GROUP_END)
        return no_field_at(field->start, err);
    return field->wire_type != WIRE_GROUP || skip_group(cursor, end, field, 1, err);
}

static unsigned wire_type_of(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE: return WIRE_BYTES;
    case PROTOBUF_C_TYPE_FLOAT: return WIRE_FIXED32;
    case PROTOBUF_C_TYPE_DOUBLE: return WIRE_FIXED64;
    default: return WIRE_VARINT;
    }
}

bool fits_wire_type(const ProtobufCFieldDescriptor *known, Field field)
{
    bool is_packed_list =
        field.wire_type == WIRE_BYTES && known->label == PROTOBUF_C_LABEL_REPEATED;
    return is_packed_list || field.wire_type == wire_type_of(known->type);
}

bool cursor_copy(Cursor *cursor, uint64_t start, uint64_t end, Buffer *out, Error *err)
{
    size_t size = end - start;
    if (size > sizeof cursor->window)
        return source_read(cursor->source, buffer_extend(out, size), size, start, err);
    const uint8_t *bytes = view(cursor, start, size, err);
    if (bytes)
        buffer_append(out, bytes, size);
    return bytes != NULL;
}
