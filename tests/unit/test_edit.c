#include "harness.h"

#include "base/text.h"
#include "ir/edit.h"

#define MODEL(nodes)                                                                               \
    "<ir_version: 10, opset_import: [\"\" : 23]>"                                                  \
    "g (float[2] x, bool flag) => (float[2] y) {" nodes "}"
#define BRANCHES(name)                                                                             \
    "If <then_branch = yes () => (float[2] p) { p = Relu (" name ") },"                            \
    "    else_branch = no () => (float[2] q) { q = Neg (x) }> (flag)"

static int use_count(const Model *model, const char *name)
{
    int count = 0;
    EACH_USE (use, value_named(model, name))
        count++;
    return count;
}

/* Frees the model. */
static void assert_became(Arena *arena, Model *model, const char *text)
{
    Model *expected = model_of(text);
    check_model(model);
    assert_same_text("the model", text_of(arena, expected), text_of(arena, model));
    model_free(expected);
    model_free(model);
}

static void uses_follow_inputs(void **state)
{
    Model *model = model_of(MODEL("a = Abs (x) y = Sum (x, a, x)"));
    Node *sum = value_named(model, "y")->producer;
    assert_int_equal(use_count(model, "x"), 3);
    set_input(sum, 40, value_named(model, "a"));
    assert_int_equal(use_count(model, "a"), 2);
    while (sum->input_count > 3)
        remove_input(sum, 2);
    remove_input(sum, 0);
    assert_int_equal(use_count(model, "x"), 1);
    assert_ptr_equal(sole_reader(value_named(model, "a")), sum);
    assert_became(*state, model, MODEL("a = Abs (x) y = Sum (a, a)"));
}

static void replacement_reaches_into_subgraphs(void **state)
{
    Model *model = model_of(MODEL("a = Abs (x) y = " BRANCHES("a")));
    assert_int_equal(erase_dead(model), 0);
    replace_value(value_named(model, "a"), value_named(model, "x"));
    assert_int_equal(erase_dead(model), 1);
    assert_became(*state, model, MODEL("y = " BRANCHES("x")));
}

static void a_replaced_output_keeps_its_name(void **state)
{
    Model *model = model_of(MODEL("a = Abs (x) y = Relu (a)"));
    replace_value(value_named(model, "y"), value_named(model, "a"));
    erase_dead(model);
    assert_became(*state, model, MODEL("y = Abs (x)"));
}

static void an_input_cannot_take_the_name_of_an_output(void **state)
{
    Model *model = model_of(MODEL("y = Relu (x)"));
    replace_value(value_named(model, "y"), value_named(model, "x"));
    erase_dead(model);
    assert_became(*state, model, MODEL("y = Identity (x)"));
}

static void erasing_climbs_to_what_is_still_read(void **state)
{
    Model *model = model_of(MODEL("a = Abs (x) b = Neg (a) c = " BRANCHES("b") " y = Exp (a)"));
    erase_if_dead(value_named(model, "c")->producer);
    erase_dead(model);
    assert_int_equal(use_count(model, "x"), 1);
    assert_became(*state, model, MODEL("a = Abs (x) y = Exp (a)"));
}

static void sorting_counts_what_subgraphs_read(void **state)
{
    Model *model = model_of(MODEL("a = " BRANCHES("x") " b = Abs (x) y = Add (a, b)"));
    set_input(value_named(model, "p")->producer, 0, value_named(model, "b"));
    assert_true(sort_graph(model->graph, &(Error){.message = ""}));
    assert_became(*state, model, MODEL("b = Abs (x) a = " BRANCHES("b") " y = Add (a, b)"));
}

static void sorting_moves_nothing_that_is_in_order(void **state)
{
    const char *text = MODEL("b = Abs (x) a = Neg (x) c = Exp (b) y = Sum (a, c, b)");
    Model *model = model_of(text);
    assert_true(sort_graph(model->graph, &(Error){.message = ""}));
    assert_became(*state, model, text);
}

static void sorting_refuses_a_cycle(void **state)
{
    (void)state;
    Model *model = model_of(MODEL("a = Abs (x) y = Neg (a)"));
    set_input(value_named(model, "a")->producer, 0, value_named(model, "y"));
    Error err;
    assert_false(sort_graph(model->graph, &err));
    assert_non_null(strstr(err.message, "depends on its own output"));
    model_free(model);
}

static void fresh_names_avoid_those_in_subgraphs(void **state)
{
    (void)state;
    Model *model = model_of(MODEL("y = " BRANCHES("x")));
    const char *first = fresh_name(model, "p");
    assert_string_not_equal(first, "p");
    assert_string_not_equal(fresh_name(model, "p"), first);
    assert_string_equal(fresh_name(model, "unused"), "unused");
    model_free(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(uses_follow_inputs),
        TEST(replacement_reaches_into_subgraphs),
        TEST(a_replaced_output_keeps_its_name),
        TEST(an_input_cannot_take_the_name_of_an_output),
        TEST(erasing_climbs_to_what_is_still_read),
        TEST(sorting_counts_what_subgraphs_read),
        TEST(sorting_moves_nothing_that_is_in_order),
        TEST(sorting_refuses_a_cycle),
        TEST(fresh_names_avoid_those_in_subgraphs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
