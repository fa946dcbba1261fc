#include "harness.h"

#include "base/text.h"
#include "io/read.h"
#include "ir/print.h"
#include "os/path.h"
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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

static char scratch_folder[4096];

static void remove_scratch_folder(void)
{
    rmdir(scratch_folder);
}

const char *scratch_path(Arena *arena, const char *name)
{
    if (!*scratch_folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(scratch_folder, sizeof scratch_folder, "%s/rewrite-test-XXXXXX",
                 parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
    }
    return path_join(arena, scratch_folder, name);
}

char *read_file(Arena *arena, const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        fail_test("cannot read %s", path);
    Buffer content = {0};
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, file));)
        buffer_append(&content, block, size);
    fclose(file);
    return buffer_finish(&content, arena);
}

void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file)
        fail_test("cannot write %s", path);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

Model *read_bytes(const void *bytes, size_t size, Error *err)
{
    Arena arena = {0};
    const char *path = scratch_path(&arena, "model.onnx");
    write_file(path, bytes, size);
    Model *model = read_model(path, err);
    unlink(path);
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
        text += length + (text[length] != 0);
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
    static unsigned seed = 1;
    char *bytes = NEW(arena, char, size);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(rand_r(&seed) >> 8);
    return bytes;
}
