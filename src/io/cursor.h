/* Steps through the protobuf fields of a file, reading only what it is asked for. */
#pragma once

#include "io/wire.h"
#include "os/source.h"

typedef struct Cursor {
    const Source *source;
    uint64_t position;
    uint64_t window_start;
    size_t window_size;
    uint8_t window[16 << 10];
} Cursor;

typedef struct Field {
    uint32_t number;
    unsigned wire_type;
    uint64_t start, content, end; /* file offsets: of the tag, past any length, past the field */
} Field;

MUST_CHECK bool cursor_varint(Cursor *cursor, uint64_t end, uint64_t *value, Error *err);
/* Reads the field at the cursor, which must end by `end`, and moves past it. */
MUST_CHECK bool cursor_field(Cursor *cursor, uint64_t end, Field *field, Error *err);
/* Whether a field is encoded as the schema says that one with its number is. */
bool fits_wire_type(const ProtobufCFieldDescriptor *known, Field field);
/* Appends a range of the file. Does not move the cursor. */
MUST_CHECK bool cursor_copy(Cursor *cursor, uint64_t start, uint64_t end, Buffer *out, Error *err);
