#include "io/read.h"

#include "io/import.h"
#include "io/limits.h"
#include "io/lookalike.h"
#include "io/scan.h"

static bool parse(Model *model, const Source *source, Error *err)
{
    if (source->status.size == 0)
        return fail(err, "is empty");
    if (!check_limits(source, err))
        return false;
    Buffer skeleton = {0};
    bool scanned = scan_model(model, &skeleton, err);
    const Onnx__ModelProto *proto =
        scanned ? unpack_message(&model->arena, &onnx__model_proto__descriptor, &skeleton) : NULL;
    buffer_free(&skeleton);
    if (!proto)
        return scanned && fail(err, "is damaged: its fields do not form an ONNX model");
    return import_model(model, proto, err);
}

static bool read_file(Model *model, Error *err)
{
    Source *source = NEW(&model->arena, Source, 1);
    if (!source_open(source, model->path, err))
        return false;
    PUSH(&model->arena, &model->sources, source);
    bool ok = parse(model, source, err);
    /* Also after success, since a small tensor fits within a pointer's text. */
    EACH (data, model->sources)
        if ((*data)->is_data_file && is_lfs_pointer(*data))
            return fail(err, "its data file %s is a Git LFS pointer; run 'git lfs pull'",
                        (*data)->path);
    const char *advice = ok ? NULL : describe_lookalike(source);
    return advice ? fail(err, "%s", advice) : ok;
}

Model *read_model(const char *path, Error *err)
{
    Model *model = model_new();
    model->path = arena_printf(&model->arena, "%s", path);
    if (read_file(model, err))
        return model;
    error_prefix(err, "%s", path);
    model_free(model);
    return NULL;
}
