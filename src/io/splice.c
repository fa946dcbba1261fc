#include "io/splice.h"

#include "io/payload.h"

#include <inttypes.h>
#include <string.h>

/* Tensors in a data file start on a page, so that a runtime can map them. */
enum { DATA_ALIGNMENT = 4096 };

/* A stretch of the model file: bytes, or else a tensor. */
typedef struct Piece {
    const void *bytes;
    const Tensor *tensor;
    uint64_t size;
} Piece;

typedef struct Splicer {
    Arena *arena;
    const Skeleton *skeleton;
    Storage storage;
    VEC(Piece) pieces;
    Map linked;
    size_t changes; /* tensors put back and envelopes opened */
    Layout layout;
} Splicer;

static uint64_t splice_fields(Splicer *splicer, const ProtobufCMessageDescriptor *schema,
                              PackedField message);

static Piece piece_of(Splicer *splicer, Buffer *buffer)
{
    size_t size = buffer->size;
    return (Piece){.bytes = buffer_finish(buffer, splicer->arena), .size = size};
}

static uint64_t add_piece(Splicer *splicer, Piece piece)
{
    PUSH(splicer->arena, &splicer->pieces, piece);
    return piece.size;
}

static uint64_t add_bytes(Splicer *splicer, const uint8_t *start, const uint8_t *end)
{
    return add_piece(splicer, (Piece){.bytes = start, .size = (uint64_t)(end - start)});
}

/* Decides where a tensor goes. NULL if it is inline. */
static const char *place(Splicer *splicer, Stub stub, uint64_t *offset)
{
    const Tensor *tensor = stub.tensor;
    const Source *source = tensor->recipe == RECIPE_FILE ? tensor->file.source : NULL;
    const Map *links = splicer->storage.links;
    const char *link = source && links ? map_get(links, &source, sizeof(const Source *)) : NULL;
    if (link) {
        void **seen = map_name_slot(&splicer->linked, link);
        if (!*seen)
            PUSH(splicer->arena, &splicer->layout.linked, link);
        *seen = (void *)link;
        splicer->layout.linked_size += tensor->size;
        *offset = tensor->file.offset;
        return link;
    }
    /* Not every loader looks for the data of tensors other than initializers. */
    bool may_leave = stub.initializer || (source && source->is_data_file);
    if (!splicer->storage.data_name || tensor->size < SMALL_TENSOR || !may_leave)
        return NULL;
    FileLayout *data = &splicer->layout.data;
    *offset = (data->size + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    data->size = *offset + tensor->size;
    PUSH(splicer->arena, &data->placements, (Placement){.tensor = tensor, .offset = *offset});
    return splicer->storage.data_name;
}

/* A tensor's message without its elements. */
static Onnx__TensorProto head_of(Stub stub)
{
    const Tensor *tensor = stub.tensor;
    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    if (tensor->origin)
        proto = *(const Onnx__TensorProto *)tensor->origin;
    if (stub.initializer)
        proto.name = (char *)stub.initializer;
    if (is_opaque(tensor))
        return proto;
    proto.n_dims = (size_t)tensor->rank;
    proto.dims = (int64_t *)tensor->dims;
    proto.has_data_type = true;
    proto.data_type = (int32_t)tensor->dtype;
    proto.n_float_data = 0;
    proto.n_int32_data = 0;
    proto.n_int64_data = 0;
    proto.n_double_data = 0;
    proto.n_uint64_data = 0;
    proto.n_external_data = 0;
    proto.has_raw_data = false;
    proto.has_data_location = false;
    return proto;
}

static void append_external(Buffer *out, Onnx__TensorProto proto, const char *location,
                            uint64_t offset, uint64_t size)
{
    Arena arena = {0};
    const char *pairs[][2] = {{"location", location},
                              {"offset", arena_printf(&arena, "%" PRIu64, offset)},
                              {"length", arena_printf(&arena, "%" PRIu64, size)}};
    Onnx__StringStringEntryProto entries[COUNT(pairs)], *list[COUNT(pairs)];
    for (size_t i = 0; i < COUNT(pairs); i++) {
        list[i] = &entries[i];
        onnx__string_string_entry_proto__init(list[i]);
        entries[i].key = (char *)pairs[i][0];
        entries[i].value = (char *)pairs[i][1];
    }
    proto.n_external_data = COUNT(list);
    proto.external_data = list;
    proto.has_data_location = true;
    proto.data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    append_message(out, &proto.base);
    arena_free(&arena);
}

static uint64_t splice_tensor(Splicer *splicer, Stub stub)
{
    const Tensor *tensor = stub.tensor;
    Onnx__TensorProto proto = head_of(stub);
    Buffer head = {0};
    uint64_t offset = 0;
    const char *location = place(splicer, stub, &offset);
    splicer->changes++;
    if (location)
        append_external(&head, proto, location, offset, tensor->size);
    else
        append_message(&head, &proto.base);
    Piece packed = piece_of(splicer, &head);
    const uint8_t *start = packed.bytes;
    uint64_t size = splice_fields(splicer, &onnx__tensor_proto__descriptor,
                                  (PackedField){.content = start, .end = start + packed.size});
    if (location || is_opaque(tensor))
        return size;

    append_tag(&head, TENSOR_RAW_DATA, WIRE_BYTES);
    append_varint(&head, tensor->size);
    size += add_piece(splicer, piece_of(splicer, &head));
    if (tensor->recipe == RECIPE_MEMORY)
        return size + add_piece(splicer, (Piece){.bytes = tensor->bytes, .size = tensor->size});
    return size + add_piece(splicer, (Piece){.tensor = tensor, .size = tensor->size});
}

static uint64_t splice_message(Splicer *splicer, const ProtobufCMessageDescriptor *schema,
                               PackedField message)
{
    if (schema == &onnx__tensor_proto__descriptor)
        return splice_tensor(splicer, splicer->skeleton->stubs.at[stub_index(message)]);
    return splice_fields(splicer, schema, message);
}

/* Returns the size of the message as it is written. */
static uint64_t splice_fields(Splicer *splicer, const ProtobufCMessageDescriptor *schema,
                              PackedField message)
{
    uint64_t size = 0;
    const uint8_t *unchanged = message.content; /* from here to the current field */
    for (const uint8_t *at = message.content; at < message.end;) {
        PackedField field = take_field(&at, message.end);
        if (field.number == ENVELOPE) {
            size += add_bytes(splicer, unchanged, field.start);
            unchanged = field.content;
            splicer->changes++;
        }
        const ProtobufCMessageDescriptor *inner =
            message_in(protobuf_c_message_descriptor_get_field(schema, field.number));
        if (!inner)
            continue;

        size_t mark = splicer->pieces.count, changes = splicer->changes;
        uint64_t before = add_bytes(splicer, unchanged, field.start);
        add_piece(splicer, (Piece){0});
        uint64_t length = splice_message(splicer, inner, field);
        if (splicer->changes == changes) {
            splicer->pieces.count = mark;
            continue;
        }
        Buffer header = {0};
        append_tag(&header, field.number, WIRE_BYTES);
        append_varint(&header, length);
        size += before + header.size + length;
        splicer->pieces.at[mark + 1] = piece_of(splicer, &header);
        unchanged = at;
    }
    return size + add_bytes(splicer, unchanged, message.end);
}

static void add_to_file(Arena *arena, FileLayout *file, const Tensor *tensor)
{
    PUSH(arena, &file->placements, (Placement){.tensor = tensor, .offset = file->size});
    file->size += tensor->size;
}

static void flush_bytes(Arena *arena, FileLayout *file, Buffer *bytes)
{
    int64_t size = (int64_t)bytes->size;
    add_to_file(arena, file, tensor_in_memory(arena, U8, 1, &size, buffer_finish(bytes, arena)));
}

Layout splice_tensors(const Skeleton *skeleton, Storage storage, Arena *arena)
{
    Splicer splicer = {
        .arena = arena, .skeleton = skeleton, .storage = storage, .linked = {.arena = arena}};
    splice_message(&splicer, &onnx__model_proto__descriptor, whole_message(&skeleton->bytes));

    Buffer bytes = {0};
    EACH (piece, splicer.pieces) {
        if (!piece->tensor) {
            buffer_append(&bytes, piece->bytes, piece->size);
            continue;
        }
        flush_bytes(arena, &splicer.layout.model, &bytes);
        add_to_file(arena, &splicer.layout.model, piece->tensor);
    }
    flush_bytes(arena, &splicer.layout.model, &bytes);
    return splicer.layout;
}
