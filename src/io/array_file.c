#include "io/array_file.h"

#include "base/text.h"
#include "io/payload.h"
#include "weights/rearrange.h"

#include <inttypes.h>
#include <stdlib.h>

static const char NPY_MAGIC[] = "\x93NUMPY", ZIP_MAGIC[] = "PK\x03\x04";

static bool starts_with(const Buffer *file, const char *magic)
{
    return file->size >= strlen(magic) && memcmp(file->bytes, magic, strlen(magic)) == 0;
}

/* What follows `'key':` in the header, which is a Python dict; "" if it has no such key. */
static const char *header_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static Dtype npy_dtype(const char *descr)
{
    static const char *const codes[DTYPE_COUNT] = {
        [F16] = "'<f2'", [F32] = "'<f4'", [F64] = "'<f8'", [BOOL] = "'|b1'",
        [I8] = "'|i1'",  [I16] = "'<i2'", [I32] = "'<i4'", [I64] = "'<i8'",
        [U8] = "'|u1'",  [U16] = "'<u2'", [U32] = "'<u4'", [U64] = "'<u8'",
    };
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (codes[dtype] && strncmp(descr, codes[dtype], strlen(codes[dtype])) == 0)
            return dtype;
    return NO_DTYPE;
}

/* "(2, 3)". Returns the rank, or -1. */
static int npy_shape(const char *text, int64_t dims[MAX_RANK])
{
    int rank = 0;
    if (*text != '(')
        return -1;
    for (text++; *(text += strspn(text, ", ")) != ')'; rank++) {
        char *end;
        int64_t size = strtoimax(text, &end, 10);
        if (end == text || rank == MAX_RANK)
            return -1;
        dims[rank] = size;
        text = end;
    }
    return rank;
}

/* The magic, two bytes of version, the header's length, the header, and the elements. */
static const Tensor *parse_npy(const Buffer *file, Arena *arena, Error *err)
{
    enum { VERSION_AT = 6, LENGTH_AT = 8 };
    size_t length_size = file->size > VERSION_AT && file->bytes[VERSION_AT] == 1 ? 2 : 4;
    size_t header_at = LENGTH_AT + length_size;
    uint32_t length = 0;
    if (file->size >= header_at)
        memcpy(&length, file->bytes + LENGTH_AT, length_size);
    if (file->size < header_at + length) {
        error_set(err, "is cut short");
        return NULL;
    }
    const char *header = arena_printf(arena, "%.*s", (int)length, file->bytes + header_at);
    int64_t dims[MAX_RANK], reversed[MAX_RANK], perm[MAX_RANK];
    int rank = npy_shape(header_value(header, "'shape'"), dims);
    Dtype dtype = npy_dtype(header_value(header, "'descr'"));
    if (rank < 0 || count_elements(rank, dims) < 0 || !dtype) {
        error_set(err, "does not hold an array of little-endian numbers with at most %d axes",
                  MAX_RANK);
        return NULL;
    }
    bool is_column_major = rank > 1 && *header_value(header, "'fortran_order'") == 'T';
    for (int i = 0; i < rank; i++) {
        perm[i] = rank - 1 - i;
        reversed[i] = dims[perm[i]];
    }
    const Tensor *tensor = tensor_in_memory(arena, dtype, rank, is_column_major ? reversed : dims,
                                            file->bytes + header_at + length);
    if (tensor->size != file->size - header_at - length) {
        error_set(err, "does not hold as many elements as its header says");
        return NULL;
    }
    return is_column_major && tensor->size ? tensor_transpose(arena, tensor, perm) : tensor;
}

static const Tensor *parse_proto(const Buffer *file, Model *holder, const char **name, Error *err)
{
    const Onnx__TensorProto *proto =
        unpack_message(&holder->arena, &onnx__tensor_proto__descriptor, file);
    if (!proto || !proto->data_type ||
        proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
        error_set(err, "is neither a .npy file nor a TensorProto that holds its elements");
        return NULL;
    }
    *name = proto->name && *proto->name ? proto->name : NULL;
    return import_tensor(holder, NULL, proto, (Field){0}, err);
}

static bool read_whole(const char *path, Buffer *file, Error *err)
{
    Source source;
    if (!source_open(&source, path, err))
        return false;
    size_t size = source.status.size;
    bool ok = (size <= MAX_MESSAGE_SIZE || fail(err, "is larger than the limit of 2 GiB")) &&
              source_read(&source, buffer_extend(file, size), size, 0, err);
    source_close(&source);
    return ok;
}

static bool parse_array(const Buffer *file, Model *holder, Arena *arena, NamedArray *array,
                        Error *err)
{
    const char *name = NULL;
    if (starts_with(file, ZIP_MAGIC))
        return fail(err, "is an archive such as .npz; save each array with numpy.save()");
    const Tensor *tensor = starts_with(file, NPY_MAGIC) ? parse_npy(file, &holder->arena, err)
                                                        : parse_proto(file, holder, &name, err);
    if (!tensor)
        return false;
    if (!dtype_is_number(tensor->dtype) || tensor->rank > MAX_RANK)
        return fail(err, "holds %s elements on %d axes, which cannot be fed to a model",
                    dtype_name(tensor->dtype), tensor->rank);
    void *elements = arena_alloc(arena, tensor->size, 1);
    *array = (NamedArray){
        .name = name ? arena_printf(arena, "%s", name) : NULL,
        .tensor = tensor_in_memory(arena, tensor->dtype, tensor->rank, tensor->dims, elements)};
    return !tensor->size || tensor_load(tensor, elements, err);
}

bool read_array(const char *path, Arena *arena, NamedArray *array, Error *err)
{
    Buffer file = {0};
    Model *holder = model_new();
    bool ok = read_whole(path, &file, err) && parse_array(&file, holder, arena, array, err);
    model_free(holder);
    buffer_free(&file);
    return ok || fail_in(err, "%s", path);
}
