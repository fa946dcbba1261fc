/* The external data of one tensor: a line with its type's number and its sizes, and then lines
 * that are keys and values in turn. What is accepted must be bytes of the model's own data file. */
#include "harness.h"

#include "io/read.h"
#include "io/wire.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DATA_SIZE = 4096, MOST_ITEMS = 12 };

static FileStatus own_file;

static void make_files(Arena *arena)
{
    const char *zeros = NEW(arena, char, DATA_SIZE);
    if (mkdir(scratch_path(arena, "in"), 0700) || mkdir(scratch_path(arena, "in/sub"), 0700) ||
        mkfifo(scratch_path(arena, "in/pipe"), 0600) ||
        symlink("data", scratch_path(arena, "in/link")) ||
        symlink("loop", scratch_path(arena, "in/loop")) ||
        symlink("..", scratch_path(arena, "in/up")))
        abort();
    write_file(scratch_path(arena, "in/data"), zeros, DATA_SIZE);
    /* Its path starts like the folder's, yet it is outside. */
    write_file(scratch_path(arena, "in2"), zeros, DATA_SIZE);
    if (!os_status(scratch_path(arena, "in/data"), &own_file))
        abort();
}

static void write_model(const char *path, char *text)
{
    int64_t dims[MOST_ITEMS];
    Onnx__StringStringEntryProto entries[MOST_ITEMS], *listed[MOST_ITEMS];
    Onnx__TensorProto tensor = ONNX__TENSOR_PROTO__INIT, *tensors[] = {&tensor};
    tensor.name = "w";
    tensor.has_data_type = true;
    tensor.has_data_location = true;
    tensor.data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    tensor.dims = dims;
    tensor.external_data = listed;
    char *form = strsep(&text, "\n");
    tensor.data_type = (int32_t)strtoll(strsep(&form, " "), NULL, 10);
    while (form && tensor.n_dims < MOST_ITEMS)
        dims[tensor.n_dims++] = strtoll(strsep(&form, " "), NULL, 10);
    for (size_t i = 0; text && i < MOST_ITEMS; i++) {
        onnx__string_string_entry_proto__init(&entries[i]);
        entries[i].key = strsep(&text, "\n");
        entries[i].value = strsep(&text, "\n");
        listed[tensor.n_external_data++] = &entries[i];
    }

    Onnx__GraphProto graph = ONNX__GRAPH_PROTO__INIT;
    graph.n_initializer = 1;
    graph.initializer = tensors;
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT, *opsets[] = {&opset};
    opset.has_version = true;
    opset.version = 18;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = 10;
    model.n_opset_import = 1;
    model.opset_import = opsets;
    model.graph = &graph;
    Buffer bytes = {0};
    append_message(&bytes, &model.base);
    write_file(path, bytes.bytes, bytes.size);
    buffer_free(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Arena arena = {0};
    if (!own_file.size)
        make_files(&arena);
    const char *path = scratch_path(&arena, "in/model.onnx");
    write_model(path, memcpy(NEW(&arena, char, size + 1), data, size));
    Error err;
    Model *model = read_model(path, &err);
    if (model) {
        const Tensor *tensor = model->graph->initializers.at[0]->tensor;
        const FileStatus *file = &model->sources.at[model->sources.count - 1]->status;
        assert(is_same_file(file, &own_file) || is_same_file(file, &model->sources.at[0]->status));
        assert(tensor->size <= file->size);
        if (dtype_bits(tensor->dtype) &&
            !tensor_load(tensor, NEW(&arena, char, tensor->size), &err))
            abort();
    }
    model_free(model);
    arena_free(&arena);
    return 0;
}
