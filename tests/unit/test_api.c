/* include/rewrite.h, from a host that shares its process with it. In a sanitized build this also
 * finds leaks and races. tests/test_library.py tests the shared library against the command. */
#include "harness.h"

#include "base/buffer.h"
#include "base/text.h"
#include "os/folder.h"
#include "os/path.h"
#include "os/thread.h"
#include "rewrite.h"

#include <fenv.h>
#include <stdio.h>
#ifdef _WIN32
#include <locale.h>
#else
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#endif

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The path of a decoder, from the command line. */
static const char *decoder;

static Strings scratch_files(Arena *arena)
{
    return os_list_folder(arena, scratch_path(arena, "."));
}

static void remove_scratch_files(Arena *arena)
{
    Strings names = scratch_files(arena);
    EACH (name, names)
        assert_true(os_remove(scratch_path(arena, *name)));
}

static void assert_refused(rewrite_job *job, rewrite_status status, const char *message)
{
    assert_int_equal(status, REWRITE_ERROR);
    if (!strstr(rewrite_error(job), message))
        fail_test("'%s' is not in: %s", message, rewrite_error(job));
    assert_null(rewrite_json(job));
    assert_string_equal(rewrite_text(job), "");
}

static void bad_arguments_are_errors(void **state)
{
    (void)state;
    rewrite_job *job = rewrite_job_new();
    assert_refused(NULL, rewrite_inspect(NULL, decoder, NULL), "the job is NULL");
    assert_refused(job, rewrite_model(job, NULL, NULL), "is NULL");
    assert_refused(job, rewrite_diff(job, decoder, NULL, NULL), "is NULL");
    assert_refused(job, rewrite_run(job, NULL), "takes one model");
    assert_refused(job, rewrite_inspect(job, "", NULL), "No such file");
    /* A path is never taken for an option or a command. */
    assert_refused(job, rewrite_model(job, "--help", NULL), "--help: No such file");
    assert_refused(job, rewrite_model(job, "list", NULL), "list: No such file");
    assert_refused(job, rewrite_inspect(job, decoder, OPTIONS("extra")),
                   "'extra' is not an option");
    assert_refused(job, rewrite_inspect(job, decoder, OPTIONS("--help")), "does not take --help");
    assert_refused(job, rewrite_inspect(job, decoder, OPTIONS("--strict")),
                   "does not take --strict");
    assert_refused(job, rewrite_model(job, decoder, OPTIONS("--dtype")), "--dtype needs a value");
    assert_refused(job, rewrite_model(job, decoder, OPTIONS("--\xff")), "'--\\xff'");

    assert_int_equal(rewrite_inspect(job, decoder, NULL), REWRITE_OK);
    assert_null(rewrite_error(job));
    rewrite_job_free(job);
    rewrite_job_free(NULL);
    rewrite_abandon(NULL);
}

static const char *refuse_output(void *context, rewrite_message_kind kind, const char *text)
{
    (void)context, (void)text;
    return kind == REWRITE_MESSAGE_OUTPUT ? "nobody reads it" : NULL;
}

static void undelivered_output_keeps_the_model_from_being_written(void **state)
{
    rewrite_job *job = rewrite_job_new();
    rewrite_set_listener(job, refuse_output, NULL);
    assert_int_equal(rewrite_model(job, decoder, OPTIONS("-o", scratch_path(*state, "out.onnx"))),
                     REWRITE_ERROR);
    assert_string_equal(rewrite_error(job), "nobody reads it");
    assert_int_equal(scratch_files(*state).count, 0);
    rewrite_job_free(job);
}

static void note_progress(void *context, uint64_t done, uint64_t total)
{
    uint64_t *left = context;
    *left = total - done;
}

static void progress_reaches_the_end(void **state)
{
    rewrite_job *job = rewrite_job_new();
    uint64_t left = UINT64_MAX;
    rewrite_set_progress(job, note_progress, &left);
    assert_int_equal(rewrite_model(job, decoder, OPTIONS("-o", scratch_path(*state, "out.onnx"))),
                     REWRITE_OK);
    assert_int_equal(left, 0);
    rewrite_job_free(job);
    remove_scratch_files(*state);
}

/* Each command, and each way in which one can end. */
static void run_all_commands(rewrite_job *job, Arena *arena)
{
    const char *out = scratch_path(arena, "out.onnx"), *page = scratch_path(arena, "page.html");
    const char *json = scratch_path(arena, "report.json");
    assert_int_equal(rewrite_model(job, decoder,
                                   OPTIONS("-o", out, "--quantize", "int4", "--diff", "--explain",
                                           "--html", page, "--report", json)),
                     REWRITE_OK);
    assert_int_equal(rewrite_model(job, out, OPTIONS("-o", out)), REWRITE_OK);
    assert_int_equal(rewrite_model(job, decoder, OPTIONS("--skip", "gqa", "--require", "gqa")),
                     REWRITE_CHECK_FAILED);
    assert_int_equal(rewrite_inspect(job, out, OPTIONS("--graph")), REWRITE_OK);
    assert_int_equal(rewrite_diff(job, decoder, out, NULL), REWRITE_CHECK_FAILED);
    assert_int_equal(rewrite_run(job, OPTIONS("list", "eps", "--json")), REWRITE_OK);
    assert_int_equal(rewrite_diff(job, decoder, page, NULL), REWRITE_ERROR);
    assert_int_equal(rewrite_inspect(job, out, OPTIONS("--ep-file", json)), REWRITE_ERROR);
    assert_int_equal(rewrite_verify(job, decoder, out, OPTIONS("--ort-lib", page)), REWRITE_ERROR);
    assert_int_equal(rewrite_model(job, decoder, OPTIONS("-o", out, "--verify", "--ort-lib", page)),
                     REWRITE_ERROR);
    remove_scratch_files(arena);
}

/* As text, so that a difference shows. */
#ifdef _WIN32
static const char *process_state(Arena *arena)
{
    return arena_printf(arena, "locale %s, of kind %d\nrounding %d\n", setlocale(LC_ALL, NULL),
                        _configthreadlocale(0), fegetround());
}

static void unsettle_process(bool is_unusual)
{
    assert_non_null(setlocale(LC_ALL, is_unusual ? "German" : "C"));
}
#else
static const char *process_state(Arena *arena)
{
    Buffer text = {0};
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0)
            buffer_printf(&text, "signal %d: handler %jx, blocked %d\n", number,
                          (uintmax_t)(uintptr_t)action.sa_handler, sigismember(&blocked, number));
    }
    mode_t mask = umask(0);
    umask(mask);
    buffer_printf(&text, "umask %o\nrounding %d\n", mask, fegetround());
    Strings open_files = os_list_folder(arena, "/dev/fd");
    assert_true(open_files.count > 0);
    buffer_printf(&text, "open files %s\n", join(arena, open_files, " "));
    return buffer_finish(&text, arena);
}

static void unsettle_process(bool is_unusual)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, SIGUSR1);
    pthread_sigmask(is_unusual ? SIG_BLOCK : SIG_UNBLOCK, &one, NULL);
}
#endif

static void process_is_left_as_it_was(void **state)
{
    unsettle_process(true);
    fesetround(FE_UPWARD);
    const char *before = process_state(*state);
    rewrite_job *job = rewrite_job_new();
    run_all_commands(job, *state);
    const char *after = process_state(*state);
    rewrite_job_free(job);
    fesetround(FE_TONEAREST);
    unsettle_process(false);
    assert_same_text("the state of the process", before, after);
}

typedef struct Writing {
    const char *output, *format;
    int rounding;
    Error failure;
} Writing;

/* `context` points at the next Writing. */
static void write_repeatedly(void *context)
{
    enum { ROUNDS = 4 };
    Writing *writing = (*(_Atomic(Writing *) *)context)++;
    fesetround(writing->rounding);
    rewrite_job *job = rewrite_job_new();
    for (int round = 0; round < ROUNDS; round++)
        if (rewrite_model(job, decoder,
                          OPTIONS("-o", writing->output, "--quantize", writing->format)) !=
            REWRITE_OK)
            error_set(&writing->failure, "%s", rewrite_error(job));
    rewrite_job_free(job);
    fesetround(FE_TONEAREST);
}

static void two_threads_write_to_one_folder(void **state)
{
    Writing writings[] = {
        {.output = scratch_path(*state, "a.onnx"), .format = "int4", .rounding = FE_TONEAREST},
        {.output = scratch_path(*state, "b.onnx"), .format = "int8", .rounding = FE_TOWARDZERO},
    };
    _Atomic(Writing *) next = writings;
    os_run_on_threads(COUNT(writings), write_repeatedly, (void *)&next);
    Strings names = scratch_files(*state);
    EACH (name, names)
        assert_int_not_equal(**name, '.');

    const char *alone = scratch_path(*state, "alone.onnx");
    rewrite_job *job = rewrite_job_new();
    for (size_t i = 0; i < COUNT(writings); i++) {
        assert_string_equal(writings[i].failure.message, "");
        assert_int_equal(
            rewrite_model(job, decoder, OPTIONS("-o", alone, "--quantize", writings[i].format)),
            REWRITE_OK);
        assert_int_equal(rewrite_diff(job, alone, writings[i].output, NULL), REWRITE_OK);
    }
    rewrite_job_free(job);
    remove_scratch_files(*state);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: test_api DECODER.onnx\n", stderr);
        return 2;
    }
    decoder = argv[1];
    /* The first test must be the first use of the library, which might set something up once. */
    const struct CMUnitTest tests[] = {
        TEST(process_is_left_as_it_was),
        TEST(bad_arguments_are_errors),
        TEST(undelivered_output_keeps_the_model_from_being_written),
        TEST(progress_reaches_the_end),
        TEST(two_threads_write_to_one_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
