#include "io/wire.h"

#include <assert.h>

bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < VARINT_BITS * MAX_VARINT_SIZE && *at < end; shift += VARINT_BITS) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & VARINT_DIGIT) << shift;
        if (byte < VARINT_CONTINUES)
            return true;
    }
    return false;
}

void append_varint(Buffer *out, uint64_t value)
{
    uint8_t bytes[MAX_VARINT_SIZE];
    size_t size = 0;
    for (; value >= VARINT_CONTINUES; value >>= VARINT_BITS)
        bytes[size++] = (uint8_t)(value | VARINT_CONTINUES);
    bytes[size++] = (uint8_t)value;
    buffer_append(out, bytes, size);
}

static uint64_t packed_varint(const uint8_t **at, const uint8_t *end)
{
    uint64_t value;
    bool is_whole = take_varint(at, end, &value);
    assert(is_whole);
    return value;
}

PackedField whole_message(const Buffer *bytes)
{
    const uint8_t *start = (const uint8_t *)bytes->bytes;
    return (PackedField){.start = start, .content = start, .end = start + bytes->size};
}

PackedField take_field(const uint8_t **at, const uint8_t *end)
{
    const uint8_t *start = *at;
    uint64_t tag = packed_varint(at, end);
    unsigned type = tag & WIRE_TYPE_MASK;
    uint64_t size = fixed_size(type);
    if (type == WIRE_BYTES)
        size = packed_varint(at, end);
    else if (type == WIRE_VARINT)
        packed_varint(at, end);
    const uint8_t *content = *at;
    *at += size;
    return (PackedField){.number = (uint32_t)(tag >> WIRE_TYPE_BITS),
                         .start = start,
                         .content = content,
                         .end = *at};
}

size_t stub_index(PackedField stub)
{
    const uint8_t *past_tag = stub.content + 1;
    return packed_varint(&past_tag, stub.end);
}

const ProtobufCMessageDescriptor *message_in(const ProtobufCFieldDescriptor *field)
{
    return field && field->type == PROTOBUF_C_TYPE_MESSAGE ? field->descriptor : NULL;
}

static void *allocate(void *arena, size_t size)
{
    return arena_alloc(arena, size, 1);
}

static void keep(void *arena, void *block)
{
    (void)arena, (void)block;
}

void *unpack_message(Arena *arena, const ProtobufCMessageDescriptor *schema, const Buffer *bytes)
{
    ProtobufCAllocator allocator = {.alloc = allocate, .free = keep, .allocator_data = arena};
    return protobuf_c_message_unpack(schema, &allocator, bytes->size,
                                     (const uint8_t *)bytes->bytes);
}

void append_message(Buffer *out, const ProtobufCMessage *message)
{
    protobuf_c_message_pack(message,
                            buffer_extend(out, protobuf_c_message_get_packed_size(message)));
}
