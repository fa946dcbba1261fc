#include "io/external.h"

#include "base/text.h"
#include "os/path.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static const char *entry(const Onnx__TensorProto *proto, const char *key)
{
    const char *value = NULL;
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (proto->external_data[i]->key && equals(proto->external_data[i]->key, key))
            value = proto->external_data[i]->value;
    return value;
}

static bool read_number(const Onnx__TensorProto *proto, const char *key, uint64_t *number,
                        Error *err)
{
    const char *text = entry(proto, key);
    *number = 0;
    if (!text)
        return true;
    char *end;
    *number = strtoull(text, &end, 10);
    return (*text >= '0' && *text <= '9' && !*end && *number <= INT64_MAX) ||
           fail(err, "its external data %s '%s' is not a size", key, text);
}

static bool open_data_file(Model *model, const char *location, Source *source, Error *err)
{
    Arena *arena = &model->arena;
    if (path_is_absolute(location))
        return fail(err, "is an absolute path, and so outside the model's folder");
    const char *folder = path_folder(arena, model->path);
    const char *path = path_join(arena, folder, location), *real = path_real(arena, path);
    if (!real)
        return fail(err, "%s", errno == ENOENT ? "is missing" : strerror(errno));
    const char *real_model = path_real(arena, model->path);
    if (!path_under(real, path_real(arena, folder)) &&
        !(real_model && path_under(real, path_folder(arena, real_model))))
        return fail(err, "lies outside the model's folder");
    if (!source_open(source, real, err))
        return false;
    source->path = path;
    source->is_data_file = true;
    PUSH(arena, &model->sources, source);
    return true;
}

static const Source *data_file(Model *model, DataFiles *files, const char *location, Error *err)
{
    void **slot = map_name_slot(&files->by_location, location);
    if (!*slot) {
        Source *source = NEW(&model->arena, Source, 1);
        if (!open_data_file(model, location, source, err)) {
            error_prefix(err, "data file '%s'", location);
            return NULL;
        }
        *slot = source;
    }
    return *slot;
}

static bool locate(Model *model, DataFiles *files, const Onnx__TensorProto *proto, Tensor *tensor,
                   Error *err)
{
    const char *location = entry(proto, "location");
    uint64_t offset, length;
    if (!location || !*location)
        return fail(err, "its external data has no location");
    if (tensor->dtype == STRING)
        return fail(err, "strings cannot be external data");
    if (!read_number(proto, "offset", &offset, err) || !read_number(proto, "length", &length, err))
        return false;
    if (!dtype_bits(tensor->dtype)) {
        if (!length)
            return fail(err, "has an unknown element type and no external data length");
        tensor->size = length;
    }
    if (length && length != tensor->size)
        return fail(err,
                    "its type and shape need %" PRIu64 " bytes, but its external data length"
                    " is %" PRIu64,
                    tensor->size, length);
    const Source *source = data_file(model, files, location, err);
    if (!source)
        return false;
    if (offset + tensor->size > source->status.size)
        return fail(err, "data file '%s' is too short: needs %" PRIu64 " bytes, has %" PRIu64,
                    location, offset + tensor->size, source->status.size);
    tensor->file.source = source;
    tensor->file.offset = offset;
    return true;
}

Tensor *external_tensor(Model *model, DataFiles *files, const Onnx__TensorProto *proto,
                        const Tensor *form, Error *err)
{
    Tensor *tensor = tensor_in_file(&model->arena, form->dtype, form->rank, form->dims, NULL, 0);
    return locate(model, files, proto, tensor, err) ? tensor : NULL;
}
