#include "io/cursor.h"

#include <inttypes.h>

enum { MAX_FIELD_NUMBER = (1 << 29) - 1 };

/* The bytes at `start`, of which `size` must fit the window and lie within the file. */
static const uint8_t *view(Cursor *cursor, uint64_t start, size_t size, Error *err)
{
    if (start < cursor->window_start || start + size > cursor->window_start + cursor->window_size) {
        cursor->window_start = start;
        cursor->window_size =
            MIN(sizeof cursor->window, (uint64_t)cursor->source->status.st_size - start);
        if (!source_read(cursor->source, cursor->window, cursor->window_size, start, err))
            return NULL;
    }
    return cursor->window + (start - cursor->window_start);
}

static bool overrun(const Cursor *cursor, uint64_t start, uint64_t end, Error *err)
{
    if (end == (uint64_t)cursor->source->status.st_size)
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

bool cursor_field(Cursor *cursor, uint64_t end, Field *field, Error *err)
{
    uint64_t start = cursor->position, tag, size = 0, ignored;
    if (!cursor_varint(cursor, end, &tag, err))
        return false;
    unsigned type = tag & 7;
    bool is_known = type <= WIRE_BYTES || type == WIRE_FIXED32;
    if (!is_known || tag >> 3 == 0 || tag >> 3 > MAX_FIELD_NUMBER)
        return fail(err, "is damaged, or not an ONNX model: no field starts at byte %" PRIu64,
                    start);
    if (type == WIRE_BYTES && !cursor_varint(cursor, end, &size, err))
        return false;
    *field = (Field){(uint32_t)(tag >> 3), type, start, cursor->position};
    if (type == WIRE_VARINT && !cursor_varint(cursor, end, &ignored, err))
        return false;
    size += type == WIRE_FIXED64 ? 8 : type == WIRE_FIXED32 ? 4 : 0;
    if (size > end - cursor->position)
        return overrun(cursor, start, end, err);
    field->end = cursor->position += size;
    return true;
}

bool cursor_copy(Cursor *cursor, uint64_t start, uint64_t end, Buffer *out, Error *err)
{
    size_t size = end - start;
    if (size > sizeof cursor->window)
        return source_read(cursor->source, buffer_extend(out, size), size, start, err);
    const uint8_t *bytes = view(cursor, start, size, err);
    if (bytes)
        buffer_append(out, bytes, size);
    return bytes;
}
