/* The protobuf wire format, as far as it takes to keep weights away from protobuf-c, which would
 * copy them.
 *
 * A model is unpacked from, and packed to, a skeleton: the same message with every TensorProto
 * replaced by a stub, whose `data_type` is an index into a table of tensors. io/scan.h lifts the
 * tensors out of a file, and io/splice.h puts them back. */
#pragma once

#include "base/buffer.h"
#include "onnx.pb-c.h"

#include <stdbool.h>
#include <stdint.h>

#define MAX_MESSAGE_SIZE ((uint64_t)INT32_MAX)

enum { WIRE_VARINT, WIRE_FIXED64, WIRE_BYTES, WIRE_GROUP, WIRE_GROUP_END, WIRE_FIXED32 };
/* A varint has seven bits in each byte, and the top bit says that another byte follows. */
enum { VARINT_BITS = 7, VARINT_DIGIT = 0x7f, VARINT_CONTINUES = 0x80, MAX_VARINT_SIZE = 10 };
/* A tag has the field's number above its wire type. */
enum { WIRE_TYPE_BITS = 3, WIRE_TYPE_MASK = (1 << WIRE_TYPE_BITS) - 1 };
enum { TENSOR_DATA_TYPE = 2, TENSOR_RAW_DATA = 9 }; /* field numbers */

/* In a skeleton, a field that protobuf-c would refuse or damage lies, tag and all, within an
 * unknown field of this number, which protobuf bars every schema from using. */
enum { ENVELOPE = 19000 };

/* Messages within messages. A subgraph is a graph, in an attribute, in a node. */
enum { MAX_NESTING = 100, LEVELS_PER_SUBGRAPH = 3 };

/* Tensors smaller than this are held in memory, and always written inline. */
enum { SMALL_TENSOR = 1024 };

/* Reads a varint and moves *at past it. False if it does not end before `end`. */
bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value);
void append_varint(Buffer *out, uint64_t value);

static inline void append_tag(Buffer *out, uint32_t field, unsigned wire_type)
{
    append_varint(out, (uint64_t)field << WIRE_TYPE_BITS | wire_type);
}

/* The size of a field's content if its wire type fixes that, else 0. */
static inline size_t fixed_size(unsigned wire_type)
{
    switch (wire_type) {
    case WIRE_FIXED32: return sizeof(uint32_t);
    case WIRE_FIXED64: return sizeof(uint64_t);
    default: return 0;
    }
}

/* A field of bytes that protobuf-c packed. */
typedef struct PackedField {
    uint32_t number;
    const uint8_t *start, *content, *end;
} PackedField;

PackedField whole_message(const Buffer *bytes);
/* The field at *at; moves *at past it. */
PackedField take_field(const uint8_t **at, const uint8_t *end);
/* The index that a stub holds. */
size_t stub_index(PackedField stub);

/* The schema of a field that holds a message, else NULL. */
const ProtobufCMessageDescriptor *message_in(const ProtobufCFieldDescriptor *field);

/* NULL if the bytes are not such a message. */
void *unpack_message(Arena *arena, const ProtobufCMessageDescriptor *schema, const Buffer *bytes);
void append_message(Buffer *out, const ProtobufCMessage *message);
