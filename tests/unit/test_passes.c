/* Runs the cases in the folder that is given, which is named for a pass. A case is ONNX text:
 *
 *     # What it shows.
 *     # RUN: options of the command line
 *     the model
 *
 * and then one of these:
 *
 *     # EXPECT               followed by the model that must result
 *     # EXPECT: reason       likewise, and the pass gives this reason for a part that it leaves
 *     # UNCHANGED: reason    nothing changes, and the pass gives this reason
 *     # UNCHANGED            nothing changes, and the pass sees no candidate to refuse
 *
 * With REWRITE_UPDATE=1 in the environment, the models after EXPECT are written, not checked.
 * test_pass_cases.py checks that the two models of a case compute the same. */
#include "harness.h"

#include "base/buffer.h"
#include "base/text.h"
#include "cli/config.h"
#include "cli/targeting.h"
#include "engine/audit.h"
#include "files/write.h"
#include "io/read.h"
#include "os/path.h"
#include "passes/passes.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct Case {
    Arena arena;
    const char *path, *pass;
    const char *options, *reason;
    const char *head;     /* the text up to the expected model */
    const char *expected; /* NULL if nothing is to change */
} Case;

static const char *rest_of_line(Arena *arena, const char *text)
{
    text += strspn(text, ": ");
    return arena_printf(arena, "%.*s", (int)strcspn(text, "\n"), text);
}

/* What follows a directive, or NULL. */
static const char *after(const char *text, const char *directive)
{
    const char *found = strstr(text, directive);
    return found ? found + strlen(directive) : NULL;
}

static void read_case(Case *test)
{
    const char *text = read_file(&test->arena, test->path);
    const char *run = after(text, "# RUN:"), *expect = after(text, "\n# EXPECT");
    const char *unchanged = after(text, "\n# UNCHANGED");
    if (!run || !expect == !unchanged)
        fail_test("a case needs RUN, and either EXPECT or UNCHANGED");
    test->options = rest_of_line(&test->arena, run);
    test->reason = rest_of_line(&test->arena, expect ? expect : unchanged);
    test->expected = expect ? expect + strcspn(expect, "\n") : NULL;
    test->head =
        expect ? arena_printf(&test->arena, "%.*s", (int)(test->expected - text), text) : text;
}

static void run_passes(Case *test, Model *model, Ledger *ledger)
{
    Arena *arena = &test->arena;
    VEC(char *) words = {0};
    char *line = arena_printf(arena, "rewrite %s model.onnx", test->options);
    for (char *word; (word = strsep(&line, " "));)
        if (*word)
            PUSH(arena, &words, word);

    Table table = builtin_table(arena);
    Options options;
    Settings settings = {.workers = {.threads = 1}};
    const char *why;
    Error err;
    if (!parse_options((int)words.count, words.at, arena, &options, &err) ||
        !choose_target(&options, &table, &settings.target, &why, &err))
        fail_test("RUN: %s", err.message);
    settings.pads_right = options.pads_right;
    settings.max_seq_len = options.max_seq_len ? options.max_seq_len : DEFAULT_CONTEXT;
    settings.is_version_given = options.ort_version;
    Judge judge = judge_for(settings.target.provider, arena);
    Baseline baseline = take_baseline(model, &judge);
    fit_versions_to_input(&settings, &baseline);
    options.selection.checks_model = true;
    if (!run_pipeline(pipeline(), &options.selection, model, &settings, ledger, &err))
        fail_test("%s", err.message);
}

static void check_reason(Case *test, const Tally *tally)
{
    Strings reasons = {0};
    if (tally->idle)
        PUSH(&test->arena, &reasons, tally->idle);
    EACH (refusal, tally->left)
        PUSH(&test->arena, &reasons, refusal->reason);
    EACH (remark, tally->remarks)
        PUSH(&test->arena, &reasons, remark->reason);
    const char *given = join(&test->arena, reasons, "\n  ");
    if (*test->reason ? !strstr(given, test->reason) : reasons.count > 0)
        fail_test("expected the reason\n  %s\nbut %s gave\n  %s",
                  *test->reason ? test->reason : "(none)", test->pass, *given ? given : "(none)");
}

static const char *normalized(Arena *arena, const char *text)
{
    Model *model = model_of(text);
    text = text_of(arena, model);
    model_free(model);
    return text;
}

static Model *written_and_read(Arena *arena, const Model *model)
{
    const char *path = scratch_path(arena, "rewritten.onnx");
    Writer writer = {0};
    Error err;
    bool ok = writer_plan(&writer, model, path, false, &err) &&
              writer_stage(&writer, &(Workers){.threads = 1}, &err) && writer_commit(&writer, &err);
    writer_free(&writer);
    Model *copy = ok ? read_model(path, &err) : NULL;
    unlink(path);
    if (!copy)
        fail_test("%s", err.message);
    return copy;
}

static bool is_updating(void)
{
    const char *update = getenv("REWRITE_UPDATE");
    return update && equals(update, "1");
}

static void run_case(void **state)
{
    Case *test = *state;
    Arena *arena = &test->arena;
    read_case(test);
    Model *model = model_of(test->head);
    const char *original = text_of(arena, model);
    Ledger ledger = {0};
    run_passes(test, model, &ledger);
    const char *result = text_of(arena, model);
    const Tally *tally = find_tally(&ledger, test->pass);
    if (!tally)
        fail_test("the folder '%s' is not named for a pass", test->pass);

    if (test->expected && is_updating()) {
        const char *text = arena_printf(arena, "%s\n%s", test->head, result);
        write_file(test->path, text, strlen(text));
        test->expected = result;
    }
    check_reason(test, tally);
    assert_same_text("the result", test->expected ? normalized(arena, test->expected) : original,
                     result);
    if (test->expected && (!tally->taken || equals(original, result)))
        fail_test("%s took nothing", test->pass);

    Model *copy = written_and_read(arena, model);
    assert_same_text("the written model", result, text_of(arena, copy));
    Ledger second = {0};
    run_passes(test, copy, &second);
    assert_same_text("the result of a second run", result, text_of(arena, copy));

    arena_free(&second.arena);
    arena_free(&ledger.arena);
    model_free(copy);
    model_free(model);
    arena_free(arena);
}

int main(int argc, char **argv)
{
    Arena arena = {0};
    glob_t files;
    if (argc != 2 || glob(path_join(&arena, argv[1], "*.onnxtxt"), 0, NULL, &files) != 0) {
        fputs("usage: test_passes tests/passes/PASS\n", stderr);
        return 2;
    }
    const char *pass = path_name(path_real(&arena, argv[1]));
    Case *cases = NEW(&arena, Case, files.gl_pathc);
    struct CMUnitTest *tests = NEW(&arena, struct CMUnitTest, files.gl_pathc);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        cases[i] = (Case){.path = files.gl_pathv[i], .pass = pass};
        tests[i] =
            (struct CMUnitTest){path_name(cases[i].path), run_case, .initial_state = &cases[i]};
    }
    int failures = _cmocka_run_group_tests(pass, tests, files.gl_pathc, NULL, NULL);
    globfree(&files);
    arena_free(&arena);
    return failures > 0;
}
