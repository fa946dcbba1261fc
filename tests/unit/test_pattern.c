#include "harness.h"

#include "attention/decoder.h"
#include "engine/ledger.h"
#include "engine/pattern.h"

/* A rewriter at the node that makes y. */
static Rewriter rewriter_for(Arena *arena, const char *nodes)
{
    Model *model = model_of(arena_printf(arena,
                                         "<ir_version: 10, opset_import: [\"\" : 23]>"
                                         "g (float[2] p, float[2] q) => (float[2] y)"
                                         "<float two = {2}, float near = {2.000001},"
                                         " float[1,1] matrix = {2}> { %s }",
                                         nodes));
    infer_shapes(model);
    return (Rewriter){.model = model,
                      .ledger = NEW(arena, Ledger, 1),
                      .tally = NEW(arena, Tally, 1),
                      .arena = arena,
                      .root = value_named(model, "y")->producer};
}

static void finish(Rewriter *rw)
{
    arena_free(&rw->ledger->arena);
    model_free(rw->model);
}

/* "match", "no match", or the reason for declining. */
static const char *outcome(Arena *arena, const char *nodes, Pat *pattern)
{
    Rewriter rw = rewriter_for(arena, nodes);
    const char *text = match(&rw, pattern) ? "match" : "no match";
    if (rw.tally->left.count)
        text = arena_printf(arena, "%s", rw.tally->left.at[0].reason);
    finish(&rw);
    return text;
}

#define assert_outcome(nodes, pattern, expected)                                                   \
    assert_string_equal(outcome(*state, nodes, pattern), expected)

static void a_later_failure_retries_an_earlier_swap(void **state)
{
    Rewriter rw = rewriter_for(*state, "sum = Add (p, q) y = Div (sum, q)");
    Pat *a = ANY(), *b = ANY();
    assert_true(match(&rw, OP(Div, OP(Add, a, b), a)));
    assert_string_equal(a->value->name, "q");
    assert_string_equal(b->value->name, "p");
    finish(&rw);
}

static void a_later_failure_retries_an_earlier_alternative(void **state)
{
    Rewriter rw = rewriter_for(*state, "n = Neg (p) y = Div (n, n)");
    Pat *a = ANY(), *negation = OP(Neg, a);
    assert_true(match(&rw, OP(Div, EITHER(negation, a), a)));
    assert_string_equal(a->value->name, "n");
    assert_null(negation->value);
    finish(&rw);
}

static void a_failed_match_binds_nothing(void **state)
{
    Pat *a = ANY(), *root = OP(Mul, a, a);
    assert_outcome("y = Mul (p, q)", root, "no match");
    assert_null(a->value);
    assert_null(root->node);
}

static void only_commuting_operands_swap(void **state)
{
    assert_outcome("y = Mul (two, p)", OP(Mul, VARYING(), EQ(2)), "match");
    assert_outcome("y = Sub (two, p)", OP(Sub, VARYING(), EQ(2)), "no match");
}

static void numbers_are_exact_scalars(void **state)
{
    assert_outcome("y = Pow (p, near)", OP(Pow, ANY(), EQ(2)), "no match");
    assert_outcome("y = Pow (p, matrix)", OP(Pow, ANY(), EQ(2)), "no match");
    assert_outcome("y = Pow (p, q)", OP(Pow, ANY(), SCALAR()), "no match");
}

static void intermediates_must_not_escape(void **state)
{
    const char *nodes = "n = Neg (p) other = Abs (n) y = Sqrt (n)";
    assert_outcome(nodes, OP(Sqrt, OP(Neg, ANY())), "'n' is also read by Abs 'other'");

    assert_outcome("n = Neg (p) size = Shape (n) y = Sqrt (n)", OP(Sqrt, OP(Neg, ANY())), "match");
}

static void only_a_near_miss_is_explained(void **state)
{
    assert_outcome("a = Abs (p) b = Neg (a) c = Neg (b) d = Neg (c) e = Neg (d) y = Neg (e)",
                   OP(Neg, OP(Neg, OP(Neg, OP(Neg, OP(Neg, OP(Sqrt, ANY())))))),
                   "expected Sqrt, found Abs 'a'");
    assert_outcome("a = Abs (p) y = Neg (a)", OP(Neg, OP(Sqrt, ANY())), "no match");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_later_failure_retries_an_earlier_swap),
        TEST(a_later_failure_retries_an_earlier_alternative),
        TEST(a_failed_match_binds_nothing),
        TEST(only_commuting_operands_swap),
        TEST(numbers_are_exact_scalars),
        TEST(intermediates_must_not_escape),
        TEST(only_a_near_miss_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
