#include "io/read.h"

#include "base/path.h"
#include "io/import.h"
#include "io/limits.h"
#include "io/scan.h"

#include <string.h>

/* Files that people pass by mistake, and the bytes that give each away. */
static const struct {
    size_t offset;
    const char *magic, *advice;
} lookalikes[] = {
    {0, "version https://git-lfs", "is a Git LFS pointer, not the model; run 'git lfs pull'"},
    {0, "GGUF", "is a GGUF file, not an ONNX model"},
    {4, "ORTM", "is in ONNX Runtime's .ort format; use the .onnx file that it was made from"},
    {8, "{\"", "is a safetensors file, not an ONNX model; export the model to ONNX first"},
    {0, "PK\3\4", "is a zip archive or a PyTorch checkpoint, not an ONNX model"},
};

static void name_lookalike(const Source *source, Error *err)
{
    char head[32] = {0};
    Error ignored;
    if (!source_read(source, head, MIN(sizeof head, (size_t)source->status.st_size), 0, &ignored))
        return;
    const char *name = path_name(source->path);
    size_t length = strlen(name);
    if (length > 5 && strcmp(name + length - 4, "data") == 0 && strchr("._", name[length - 5]))
        error_set(err, "looks like a model's data file; name the .onnx file instead");
    for (size_t i = 0; i < COUNT(lookalikes); i++)
        if (strncmp(head + lookalikes[i].offset, lookalikes[i].magic,
                    strlen(lookalikes[i].magic)) == 0)
            error_set(err, "%s", lookalikes[i].advice);
}

static bool parse(Model *model, const Source *source, Error *err)
{
    if (source->status.st_size == 0)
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
    if (parse(model, source, err))
        return true;
    name_lookalike(source, err);
    return false;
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
