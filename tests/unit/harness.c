#include "harness.h"

#include "base/text.h"
#include "io/read.h"
#include "ir/print.h"
#include "os/folder.h"
#include "os/path.h"
#include "os/process.h"
#include "text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

void fail_test(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    fail();
    abort();
}

static Arena scratch_arena;
static const char *scratch_folder;

static void remove_scratch_folder(void)
{
    os_remove_folder(scratch_folder);
    arena_free(&scratch_arena);
}

const char *scratch_path(Arena *arena, const char *name)
{
    for (unsigned attempt = 0; !scratch_folder; attempt++) {
        const char *path = path_join(
            &scratch_arena, os_temporary_folder(&scratch_arena),
            arena_printf(&scratch_arena, "rewrite-test-%ld-%u", os_process_id(), attempt));
        if (os_create_folder(path)) {
            scratch_folder = path;
            atexit(remove_scratch_folder);
        } else if (errno != EEXIST) {
            fail_test("cannot create %s", path);
        }
    }
    return path_join(arena, scratch_folder, name);
}

char *read_file(Arena *arena, const char *path)
{
    FILE *file = os_open_stream(path);
    if (!file)
        fail_test("cannot read %s", path);
    Buffer content = {0};
    char block[4096];
    while (!feof(file) && !ferror(file))
        buffer_append(&content, block, fread(block, 1, sizeof block, file));
    fclose(file);
    return buffer_finish(&content, arena);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    Descriptor file = os_open_to_overwrite(path);
    if (file == NO_DESCRIPTOR)
        fail_test("cannot write %s", path);
    assert_true(os_append(file, bytes, size));
    assert_true(os_close(file));
}

Model *read_bytes(const void *bytes, size_t size, Error *err)
{
    Arena arena = {0};
    /* On Windows a name stays taken for as long as its model is open. */
    static unsigned count;
    const char *path = scratch_path(&arena, arena_printf(&arena, "%u-model.onnx", count++));
    write_file(path, bytes, size);
    Model *model = read_model(path, err);
    os_remove(path);
    arena_free(&arena);
    return model;
}

Model *model_of(const char *text)
{
    Buffer bytes = {0};
    Error err;
    Model *model =
        encode_text(text, &bytes, &err) ? read_bytes(bytes.bytes, bytes.size, &err) : NULL;
    buffer_free(&bytes);
    if (!model)
        fail_test("%s", err.message);
    return model;
}

const char *text_of(Arena *arena, const Model *model)
{
    Buffer text = {0};
    print_model(&text, model);
    return buffer_finish(&text, arena);
}

/* The tensors that print_model() gives as {...}, in its order. */
static void list_elided_tensors(Arena *arena, const Graph *graph, Tensors *elided)
{
    EACH (value, graph->initializers)
        if (!is_printable((*value)->tensor))
            PUSH(arena, elided, (*value)->tensor);
    EACH_NODE (node, graph) {
        EACH (attr, node->attrs) {
            if (attr->kind == ATTR_TENSOR && !is_printable(attr->tensor))
                PUSH(arena, elided, attr->tensor);
            for (size_t i = 0; holds_graphs(attr) && i < attr->count; i++)
                list_elided_tensors(arena, attr->graphs[i], elided);
        }
    }
}

static const char *all_elements(Arena *arena, const Tensor *tensor)
{
    enum { MOST_ELEMENTS = 4096 };
    if (!dtype_bits(tensor->dtype) || tensor_count(tensor) > MOST_ELEMENTS)
        return "...";
    Dtype dtype = written_dtype(tensor->dtype);
    char *bytes = NEW(arena, char, tensor->size);
    Error err;
    if (!tensor_load(tensor, bytes, &err))
        fail_test("%s", err.message);
    Strings numbers = {0};
    for (size_t offset = 0; offset < tensor->size; offset += dtype_bits(dtype) / 8) {
        Buffer braced = {0};
        print_elements(&braced, tensor_in_memory(arena, dtype, 0, NULL, bytes + offset));
        PUSH(arena, &numbers, split_words(arena, buffer_finish(&braced, arena), "{}").at[0]);
    }
    return join(arena, numbers, ",");
}

const char *full_text_of(Arena *arena, const Model *model)
{
    Tensors elided = {0};
    list_elided_tensors(arena, model->graph, &elided);
    const char *rest = text_of(arena, model);
    Buffer text = {0};
    EACH (tensor, elided) {
        const char *gap = strstr(rest, "{...}");
        if (!gap)
            fail_test("print_model() left out fewer tensors than is_printable() says");
        buffer_printf(&text, "%.*s{%s}", (int)(gap - rest), rest, all_elements(arena, *tensor));
        rest = gap + strlen("{...}");
    }
    buffer_printf(&text, "%s", rest);
    return buffer_finish(&text, arena);
}

Value *value_named(const Model *model, const char *name)
{
    EACH_GRAPH (graph, model) {
        EACH (value, graph->inputs)
            if (equals((*value)->name, name))
                return *value;
        EACH (value, graph->initializers)
            if (equals((*value)->name, name))
                return *value;
        EACH_NODE (node, graph)
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i) && equals(output(node, i)->name, name))
                    return output(node, i);
    }
    fail_test("no value is named '%s'", name);
}

static void show_lines(char mark, const char *text)
{
    enum { SHOWN_LINES = 6 };
    for (int i = 0; i < SHOWN_LINES && *text; i++) {
        int length = (int)strcspn(text, "\n");
        fprintf(stderr, "%c %.*s\n", mark, length, text);
        text += length;
        if (*text)
            text++;
    }
}

void assert_same_text(const char *what, const char *expected, const char *actual)
{
    if (equals(expected, actual))
        return;
    size_t line = 0;
    for (size_t i = 0; expected[i] == actual[i]; i++)
        line = expected[i] == '\n' ? i + 1 : line;
    show_lines('-', expected + line);
    show_lines('+', actual + line);
    fail_test("%s (+) is not as expected (-)", what);
}

int open_arena(void **state)
{
    *state = calloc(1, sizeof(Arena));
    return !*state;
}

int close_arena(void **state)
{
    arena_free(*state);
    free(*state);
    return 0;
}

char *noise(Arena *arena, size_t size)
{
    static uint32_t seed = 1;
    char *bytes = NEW(arena, char, size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)next_byte(&seed);
    return bytes;
}
