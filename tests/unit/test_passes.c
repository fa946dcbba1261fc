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
 *     # ERROR: message       the job ends with status 1 or 2, says this, and writes nothing
 *
 * A case runs through rewrite_model(), and the IR's invariants are checked after every stage. Paths
 * in its options start from its folder. A second run, on the result, must change nothing.
 *
 * With REWRITE_UPDATE=1 in the environment, the models after EXPECT are written, not checked.
 * test_pass_cases.py checks that the two models of a case compute the same. */
#include "harness.h"

#include "base/text.h"
#include "io/read.h"
#include "job/job.h"
#include "os/folder.h"
#include "os/path.h"
#include "text.h"
#include "text/json.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef enum Ending { ENDS_IN_EXPECT, ENDS_IN_UNCHANGED, ENDS_IN_ERROR, ENDING_COUNT } Ending;

static const char *const directives[ENDING_COUNT] = {[ENDS_IN_EXPECT] = "\n# EXPECT",
                                                     [ENDS_IN_UNCHANGED] = "\n# UNCHANGED",
                                                     [ENDS_IN_ERROR] = "\n# ERROR"};

typedef struct Case {
    Arena arena;
    const char *path, *pass;
    Strings options;
    Ending ending;
    const char *reason;   /* what follows the ending's colon */
    const char *head;     /* the text up to the end of that line */
    const char *expected; /* the rest */

    const char *input, *output; /* paths */
    rewrite_job *job;
    cJSON *report;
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
    Arena *arena = &test->arena;
    const char *text = read_file(arena, test->path), *run = after(text, "# RUN:");
    int endings = 0;
    for (Ending ending = 0; ending < ENDING_COUNT; ending++) {
        if (strstr(text, directives[ending])) {
            test->ending = ending;
            endings++;
        }
    }
    if (!run || endings != 1)
        fail_test("a case needs RUN, and one of EXPECT, UNCHANGED and ERROR");
    const char *ending = after(text, directives[test->ending]);
    test->reason = rest_of_line(arena, ending);
    test->expected = ending + strcspn(ending, "\n");
    test->head = arena_printf(arena, "%.*s", (int)(test->expected - text), text);
    test->options = split_words(arena, rest_of_line(arena, run), " ");
    PUSH(arena, &test->options, "-o");
    PUSH(arena, &test->options, test->output);
    PUSH(arena, &test->options, NULL);
}

static void write_model(const char *path, const char *text)
{
    Buffer bytes = {0};
    Error err;
    if (!encode_text(text, &bytes, &err))
        fail_test("%s", err.message);
    write_file(path, bytes.bytes, bytes.size);
    buffer_free(&bytes);
}

static const char *text_of_file(Arena *arena, const char *path)
{
    Error err;
    Model *model = read_model(path, &err);
    if (!model)
        fail_test("%s", err.message);
    const char *text = full_text_of(arena, model);
    model_free(model);
    return text;
}

static const char *normalized(Arena *arena, const char *text)
{
    Model *model = model_of(text);
    text = full_text_of(arena, model);
    model_free(model);
    return text;
}

/* The text of the model that the job writes. */
static const char *rewritten(Case *test, const char *input)
{
    if (rewrite_model(test->job, input, test->options.at) != REWRITE_OK)
        fail_test("%s", rewrite_error(test->job));
    return text_of_file(&test->arena, test->output);
}

/* The entry of the last report for the pass under test. */
static const cJSON *report_on_pass(Case *test)
{
    test->report = cJSON_Parse(rewrite_json(test->job));
    for (const cJSON *pass = json_get(test->report, "passes")->child; pass; pass = pass->next)
        if (equals(json_get(pass, "name")->valuestring, test->pass))
            return pass;
    fail_test("the folder '%s' is not named for a pass", test->pass);
}

static void add_reasons(Arena *arena, Strings *reasons, const cJSON *list)
{
    for (const cJSON *item = list->child; item; item = item->next)
        PUSH(arena, reasons, json_get(item, "reason")->valuestring);
}

static void check_reason(Case *test, const cJSON *pass)
{
    Arena *arena = &test->arena;
    Strings reasons = {0};
    const char *not_run = cJSON_GetStringValue(json_get(pass, "not_run"));
    if (not_run)
        PUSH(arena, &reasons, not_run);
    add_reasons(arena, &reasons, json_get(pass, "reasons"));
    add_reasons(arena, &reasons, json_get(pass, "remarks"));
    const char *given = join(arena, reasons, "\n  ");
    if (*test->reason ? !strstr(given, test->reason) : reasons.count > 0)
        fail_test("expected the reason\n  %s\nbut %s gave\n  %s",
                  *test->reason ? test->reason : "(none)", test->pass, *given ? given : "(none)");
}

static bool is_updating(void)
{
    const char *update = getenv("REWRITE_UPDATE");
    return update && equals(update, "1");
}

static void check_result(Case *test)
{
    Arena *arena = &test->arena;
    const char *original = text_of_file(arena, test->input);
    const char *result = rewritten(test, test->input);
    const cJSON *pass = report_on_pass(test);
    bool must_change = test->ending == ENDS_IN_EXPECT;
    if (must_change && is_updating()) {
        const char *text = arena_printf(arena, "%s\n%s", test->head, result);
        write_file(test->path, text, strlen(text));
        test->expected = result;
    }
    check_reason(test, pass);
    assert_same_text("the result", must_change ? normalized(arena, test->expected) : original,
                     result);
    if (must_change && (json_get(pass, "taken")->valueint == 0 || equals(original, result)))
        fail_test("%s took nothing", test->pass);

    assert_true(os_rename(test->output, test->input));
    assert_same_text("the result of a second run", result, rewritten(test, test->input));
}

static void check_error(Case *test)
{
    if (!*test->reason)
        fail_test("ERROR needs a message");
    if (rewrite_model(test->job, test->input, test->options.at) == REWRITE_OK)
        fail_test("expected the error\n  %s\nbut the job succeeded", test->reason);
    if (!strstr(rewrite_error(test->job), test->reason))
        fail_test("expected the error\n  %s\nbut got\n  %s", test->reason,
                  rewrite_error(test->job));
    assert_false(os_entry_exists(test->output));
}

static void run_case(void **state)
{
    Case *test = *state;
    test->input = scratch_path(&test->arena, "input.onnx");
    test->output = scratch_path(&test->arena, "output.onnx");
    test->job = rewrite_job_new();
    test->job->client.checks_invariants = true;
    read_case(test);
    write_model(test->input, test->head);
    if (test->ending == ENDS_IN_ERROR)
        check_error(test);
    else
        check_result(test);
}

static int end_case(void **state)
{
    Case *test = *state;
    os_remove(test->input);
    os_remove(test->output);
    cJSON_Delete(test->report);
    rewrite_job_free(test->job);
    arena_free(&test->arena);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 2 || chdir(argv[1]) != 0) {
        fputs("usage: test_passes tests/passes/PASS\n", stderr);
        return 2;
    }
    Arena arena = {0};
    const char *pass = path_name(path_real(&arena, "."));
    Strings names = os_list_folder(&arena, ".");
    VEC(struct CMUnitTest) tests = {0};
    EACH (name, names) {
        if (!path_has_extension(*name, ".onnxtxt"))
            continue;
        Case *test = NEW(&arena, Case, 1);
        *test = (Case){.path = *name, .pass = pass};
        PUSH(&arena, &tests,
             (struct CMUnitTest){.name = *name,
                                 .test_func = run_case,
                                 .teardown_func = end_case,
                                 .initial_state = test});
    }
    bool passes =
        tests.count > 0 && _cmocka_run_group_tests(pass, tests.at, tests.count, NULL, NULL) == 0;
    if (!tests.count)
        fprintf(stderr, "%s has no cases\n", argv[1]);
    arena_free(&arena);
    return passes ? 0 : 1;
}
