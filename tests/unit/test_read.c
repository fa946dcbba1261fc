#include "harness.h"

#include "base/text.h"
#include "ir/edit.h"
#include "text.h"

#define HEADER "<ir_version: 10, opset_import: [\"\" : 23]>\n"

/* As the printer spells it. */
static const char sample[] =
    HEADER "g (float[batch,2] \"x/0\", bool flag, float[?] v) => (float[] y) <\n"
           "  float[2] w = {0.12345679,-1e-05},\n"
           "  float16[2] h = {0.1,6e-08}\n"
           "> {\n"
           "  c = Constant <value = int64[2] {-1,9223372036854775807}> ()\n"
           "  a = Gelu <approximate = \"tanh\"> (\"x/0\")\n"
           "  b = Clip (a, \"\", v)\n"
           "  y = If <then_branch = yes () => (float[] p) {\n"
           "    p = Add (b, w)\n"
           "  }, else_branch = no () => (float[] q) {\n"
           "    q = Transpose <perm = [0, 1]> (b)\n"
           "  }> (flag)\n"
           "}\n";

static Buffer encoded(const char *text)
{
    Buffer bytes = {0};
    Error err;
    if (!encode_text(text, &bytes, &err))
        fail_test("%s", err.message);
    return bytes;
}

/* Whether it is read. If so it is consistent, and if not there is a reason. */
static bool is_read(Arena *arena, const char *bytes, size_t size)
{
    Error err = {""};
    Model *model = read_bytes(bytes, size, &err);
    if (!model) {
        assert_true(*err.message);
        return false;
    }
    check_model(model);
    assert_non_null(strstr(text_of(arena, model), "=>"));
    model_free(model);
    return true;
}

static void a_model_prints_as_it_was_written(void **state)
{
    Model *model = model_of(sample);
    assert_same_text("the printed model", sample, text_of(*state, model));
    model_free(model);
}

/* The opset import comes last in the file, so no shorter file is whole. */
static void every_truncation_is_refused(void **state)
{
    Buffer file = encoded(sample);
    for (size_t size = 0; size < file.size; size++)
        if (is_read(*state, file.bytes, size))
            fail_test("%zu bytes of %zu were read as a model", size, file.size);
    buffer_free(&file);
}

static void every_flipped_bit_is_refused_or_read(void **state)
{
    Buffer file = encoded(sample);
    unsigned char *bytes = (unsigned char *)file.bytes;
    size_t read = 0;
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
        read += is_read(*state, file.bytes, file.size);
        bytes[bit / 8] ^= (unsigned char)(1 << bit % 8);
    }
    assert_in_range(read, 1, 8 * file.size - 1);
    buffer_free(&file);
}

static void an_inconsistent_model_is_refused_by_name(void **state)
{
    static const struct {
        const char *body, *culprit;
    } faults[] = {
        {"{ y = Neg (missing) }", "'missing'"},
        {"{ a = Neg (x) }", "'y'"},
        {"{ a = Neg (x) a = Abs (x) y = Neg (a) }", "'a'"},
        {"{ a = Neg (y) y = Abs (a) }", "depends on its own output"},
        {"<float[3] w = {1,2}> { y = Add (x, w) }", "'w'"},
        {"<float[4294967296,4294967296] w = {}> { y = Add (x, w) }", "'w'"},
    };
    for (size_t i = 0; i < COUNT(faults); i++) {
        Buffer file =
            encoded(arena_printf(*state, HEADER "g (float x) => (float y) %s", faults[i].body));
        Error err = {""};
        if (read_bytes(file.bytes, file.size, &err) || !strstr(err.message, faults[i].culprit))
            fail_test("%s gave \"%s\"", faults[i].body, err.message);
        buffer_free(&file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_model_prints_as_it_was_written),
        TEST(every_truncation_is_refused),
        TEST(every_flipped_bit_is_refused_or_read),
        TEST(an_inconsistent_model_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
