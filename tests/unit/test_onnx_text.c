/* The text form of the cases in tests/passes can say all that passes make. */
#include "harness.h"

#include "base/text.h"

static const char head[] = "<ir_version: 10, opset_import: [\"\" : 21]>\n";

static void assert_round_trip(Arena *arena, const char *graph)
{
    const char *text = arena_printf(arena, "%s%s", head, graph);
    Model *model = model_of(text);
    const char *printed = full_text_of(arena, model);
    model_free(model);
    assert_same_text("the printed model", text, printed);
}

static void small_element_types_are_bytes(void **state)
{
    assert_round_trip(*state, "g () => (uint8[2] a) <\n"
                              "  uint8[2] a = {0,255},\n"
                              "  int4[3] b = {33,15},\n"
                              "  float8e4m3fn[2] c = {56,184},\n"
                              "  float4e2m1[2,2] d = {1,254}\n"
                              "> {\n"
                              "}\n");
}

static void large_tensors_are_spelt_out(void **state)
{
    Strings numbers = {0};
    for (int i = 0; i < 100; i++)
        PUSH(*state, &numbers, arena_printf(*state, "%d.5", i));
    assert_round_trip(*state,
                      arena_printf(*state,
                                   "g () => (float16[100] a) <\n  float16[100] a = {%s}\n> {\n}\n",
                                   join(*state, numbers, ",")));
}

static void subgraphs_may_have_any_name(void **state)
{
    assert_round_trip(*state, "g (bool flag) => (uint4[2] y) {\n"
                              "  y = If <then_branch = \"/then\" () => (uint4[2] a) <\n"
                              "    uint4[2] a = {18}\n"
                              "  > {\n"
                              "  }, else_branch = bool () => (uint4[2] b) {\n"
                              "    b = Constant <value = uint4[2] {52}> ()\n"
                              "  }> (flag)\n"
                              "}\n");
}

static void elements_that_were_left_out_are_made_up(void **state)
{
    Model *model =
        model_of(arena_printf(*state, "%sg () => (int4[9,15] a) <int4[9,15] a = {...}> {}", head));
    assert_int_equal(value_named(model, "a")->tensor->size, 68);
    model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(small_element_types_are_bytes),
        TEST(large_tensors_are_spelt_out),
        TEST(subgraphs_may_have_any_name),
        TEST(elements_that_were_left_out_are_made_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
