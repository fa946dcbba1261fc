#include "io/payload.h"

#include <inttypes.h>
#include <string.h>

enum { FLOAT_DATA = 4, INT32_DATA = 5, INT64_DATA = 7, DOUBLE_DATA = 10, UINT64_DATA = 11 };

/* Varints have no fixed size, so the place of every so many is noted. */
enum { VARINTS_PER_MARK = 4096 };

typedef struct Varints {
    const Source *source;
    VEC(uint64_t) marks;
    uint64_t end, count;
    unsigned entry_bits;
} Varints;

bool is_payload_field(uint32_t number)
{
    return number == FLOAT_DATA || number == INT32_DATA || number == INT64_DATA ||
           number == TENSOR_RAW_DATA || number == DOUBLE_DATA || number == UINT64_DATA;
}

static uint32_t typed_field(Dtype dtype)
{
    switch (dtype) {
    case F32:
    case C64: return FLOAT_DATA;
    case F64:
    case C128: return DOUBLE_DATA;
    case I64: return INT64_DATA;
    case U32:
    case U64: return UINT64_DATA;
    default: return INT32_DATA;
    }
}

/* The bits of raw data that one entry of the typed field stands for: half a complex number, as many
 * small elements as fill a byte exactly, or else one element. */
static unsigned entry_bits(Dtype dtype)
{
    unsigned bits = dtype_bits(dtype);
    if (dtype == C64 || dtype == C128)
        return bits / 2;
    return 8 % bits == 0 ? 8 : bits;
}

/* A stretch of a tensor's raw data, zeroed, that is being filled from its typed field. */
typedef struct RawRange {
    char *bytes;
    uint64_t offset, size;
} RawRange;

/* Raw data is a stream of entries, lowest bit first. Writes the part of one that is in range. */
static void put_entry(RawRange range, uint64_t index, unsigned bits, uint64_t entry)
{
    unsigned skipped = index * bits % 8;
    uint64_t shifted = (entry & UINT64_MAX >> (64 - bits)) << skipped;
    for (unsigned i = 0; 8 * i < skipped + bits; i++) {
        uint64_t at = index * bits / 8 + i - range.offset;
        if (at < range.size)
            range.bytes[at] = (char)(range.bytes[at] | (char)(shifted >> (8 * i)));
    }
}

static bool check_size(const Tensor *tensor, uint64_t found, Error *err)
{
    return found == tensor->size ||
           fail(err, "its type and shape need %" PRIu64 " bytes, but it holds %" PRIu64,
                tensor->size, found);
}

static bool check_entries(const Tensor *tensor, uint64_t count, Error *err)
{
    unsigned bits = entry_bits(tensor->dtype);
    if (bits % 8 == 0)
        return check_size(tensor, count * bits / 8, err);
    return count == (uint64_t)tensor_count(tensor) ||
           fail(err, "its shape needs %" PRId64 " elements, but it holds %" PRIu64,
                tensor_count(tensor), count);
}

static bool read_varint_run(const void *context, uint64_t offset, char *out, size_t size,
                            Error *err)
{
    const Varints *varints = context;
    unsigned bits = varints->entry_bits;
    uint64_t first = 8 * offset / bits;
    uint64_t last = MIN((8 * (offset + size) - 1) / bits, varints->count - 1);
    Cursor cursor = {.source = varints->source,
                     .position = varints->marks.at[first / VARINTS_PER_MARK]};
    memset(out, 0, size);
    for (uint64_t index = first - first % VARINTS_PER_MARK, value; index <= last; index++) {
        if (!cursor_varint(&cursor, varints->end, &value, err))
            return false;
        if (index >= first)
            put_entry((RawRange){.bytes = out, .offset = offset, .size = size}, index, bits, value);
    }
    return true;
}

static bool read_varints(const Tensor *tensor, const Box *box, char *out, Error *err)
{
    return box_each_run(tensor, box, out, read_varint_run, tensor->context, err);
}

static Tensor *varints_in_file(Model *model, const Tensor *form, Field payload, Error *err)
{
    Varints *varints = NEW(&model->arena, Varints, 1);
    *varints = (Varints){
        .source = model->sources.at[0], .end = payload.end, .entry_bits = entry_bits(form->dtype)};
    Cursor cursor = {.source = varints->source, .position = payload.content};
    for (uint64_t value; cursor.position < payload.end; varints->count++) {
        if (varints->count % VARINTS_PER_MARK == 0)
            PUSH(&model->arena, &varints->marks, cursor.position);
        if (!cursor_varint(&cursor, payload.end, &value, err))
            return NULL;
    }
    if (!check_entries(form, varints->count, err))
        return NULL;
    return tensor_computed(&model->arena, form->dtype, form->rank, form->dims, read_varints,
                           varints);
}

static Tensor *left_in_file(Model *model, Tensor *form, Field payload, Error *err)
{
    uint64_t size = payload.end - payload.content;
    if (payload.number != TENSOR_RAW_DATA && payload.number != typed_field(form->dtype)) {
        error_set(err, "its elements are in a field that is not for %s", dtype_name(form->dtype));
        return NULL;
    }
    if (payload.number != TENSOR_RAW_DATA && payload.number != FLOAT_DATA &&
        payload.number != DOUBLE_DATA)
        return varints_in_file(model, form, payload, err);
    if (dtype_bits(form->dtype) && !check_size(form, size, err))
        return NULL;
    Tensor *tensor = tensor_in_file(&model->arena, form->dtype, form->rank, form->dims,
                                    model->sources.at[0], payload.content);
    tensor->size = size;
    return tensor;
}

typedef struct TypedEntries {
    const void *entries;
    size_t count, size;
} TypedEntries;

#define ENTRIES(proto, field)                                                                      \
    (TypedEntries)                                                                                 \
    {                                                                                              \
        .entries = (proto)->field, .count = (proto)->n_##field, .size = sizeof *(proto)->field     \
    }

static TypedEntries typed_entries(const Onnx__TensorProto *proto, uint32_t field)
{
    switch (field) {
    case FLOAT_DATA: return ENTRIES(proto, float_data);
    case INT64_DATA: return ENTRIES(proto, int64_data);
    case DOUBLE_DATA: return ENTRIES(proto, double_data);
    case UINT64_DATA: return ENTRIES(proto, uint64_data);
    default: return ENTRIES(proto, int32_data);
    }
}

static Tensor *unpacked(Arena *arena, Tensor *tensor, const Onnx__TensorProto *proto, Error *err)
{
    if (!dtype_bits(tensor->dtype))
        return tensor;
    if (proto->has_raw_data) {
        tensor->bytes = proto->raw_data.data;
        return check_size(tensor, proto->raw_data.len, err) ? tensor : NULL;
    }
    TypedEntries field = typed_entries(proto, typed_field(tensor->dtype));
    if (!check_entries(tensor, field.count, err))
        return NULL;
    RawRange all = {.bytes = arena_alloc(arena, tensor->size, 1), .size = tensor->size};
    for (size_t i = 0; i < field.count; i++) {
        uint64_t entry = 0;
        memcpy(&entry, (const char *)field.entries + i * field.size, field.size);
        put_entry(all, i, entry_bits(tensor->dtype), entry);
    }
    tensor->bytes = all.bytes;
    return tensor;
}

/* Small tensors are what shapes and scalars are made of, so passes find them in memory. */
static Tensor *loaded_if_small(Arena *arena, Tensor *tensor, Error *err)
{
    if (!tensor || tensor->recipe == RECIPE_MEMORY || tensor->size >= SMALL_TENSOR ||
        !dtype_bits(tensor->dtype))
        return tensor;
    void *bytes = arena_alloc(arena, tensor->size, 1);
    if (!tensor_load(tensor, bytes, err))
        return NULL;
    return tensor_in_memory(arena, tensor->dtype, tensor->rank, tensor->dims, bytes);
}

static bool check_form(const Onnx__TensorProto *proto, Error *err)
{
    if (proto->data_type <= 0)
        return fail(err, "has no element type");
    if (proto->segment)
        return fail(err, "is a segment of a tensor, which ONNX Runtime does not load either");
    if (count_elements((int)proto->n_dims, proto->dims) < 0)
        return fail(err, "has a negative or impossibly large dimension");
    return true;
}

const Tensor *import_tensor(Model *model, DataFiles *files, const Onnx__TensorProto *proto,
                            Field payload, Error *err)
{
    if (!check_form(proto, err))
        return NULL;
    Arena *arena = &model->arena;
    Tensor *tensor =
        tensor_in_memory(arena, (Dtype)proto->data_type, (int)proto->n_dims, proto->dims, NULL);
    if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL)
        tensor = external_tensor(model, files, proto, tensor, err);
    else if (payload.number)
        tensor = left_in_file(model, tensor, payload, err);
    else
        tensor = unpacked(arena, tensor, proto, err);
    tensor = loaded_if_small(arena, tensor, err);
    if (tensor)
        tensor->origin = proto;
    return tensor;
}

bool is_opaque(const Tensor *tensor)
{
    return tensor->recipe == RECIPE_MEMORY && !dtype_bits(tensor->dtype);
}
