/* librewrite: the `rewrite` command as a C library.
 *
 *     rewrite_job *job = rewrite_job_new();
 *     const char *options[] = {"-o", "fast.onnx", "--quantize", "int4", NULL};
 *     if (rewrite_model(job, "model.onnx", options) == REWRITE_OK)
 *         puts(rewrite_json(job));
 *     else
 *         puts(rewrite_error(job));
 *     rewrite_job_free(job);
 *
 * The library prints nothing, installs no signal handlers and changes no setting of the process.
 * Its results do not depend on the locale. Different jobs may run at once, each in its own thread.
 * Running out of memory is the exception: it prints one line to stderr, and calls exit(2).
 *
 * Later releases add functions, options, JSON keys and message kinds, and change none. */
#ifndef REWRITE_H
#define REWRITE_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(REWRITE_EXPORTS)
#define REWRITE_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define REWRITE_API __attribute__((visibility("default")))
#else
#define REWRITE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, such as "0.1.0". */
REWRITE_API const char *rewrite_version(void);

/* Runs one command at a time, and holds the results of the last. */
typedef struct rewrite_job rewrite_job;

/* Never NULL. */
REWRITE_API rewrite_job *rewrite_job_new(void);
/* Takes NULL. */
REWRITE_API void rewrite_job_free(rewrite_job *job);

/* Commands ------------------------------------------------------------------------------------- */

/* The command's exit status. A model is written only with REWRITE_OK. */
typedef enum rewrite_status {
    REWRITE_OK = 0,
    /* The models differ, or --require, --strict or --verify said no. */
    REWRITE_CHECK_FAILED = 1,
    /* A bad argument, a bad file, or failed I/O. */
    REWRITE_ERROR = 2
} rewrite_status;

/* Each of these is the command in its comment. `options` are the command's own, a word to an item
 * and NULL after the last; NULL itself means none. No string is used after the call returns. */

/* rewrite MODEL */
REWRITE_API rewrite_status rewrite_model(rewrite_job *job, const char *model,
                                         const char *const *options);
/* rewrite inspect MODEL */
REWRITE_API rewrite_status rewrite_inspect(rewrite_job *job, const char *model,
                                           const char *const *options);
/* rewrite diff A B */
REWRITE_API rewrite_status rewrite_diff(rewrite_job *job, const char *a, const char *b,
                                        const char *const *options);
/* rewrite verify A B */
REWRITE_API rewrite_status rewrite_verify(rewrite_job *job, const char *a, const char *b,
                                          const char *const *options);

/* Any command line without the program's name, such as {"list", "passes", "--json", NULL}. */
REWRITE_API rewrite_status rewrite_run(rewrite_job *job, const char *const *arguments);

/* Results -------------------------------------------------------------------------------------- */

/* The strings are UTF-8 and belong to the job. They last until it runs again or is freed. */

/* The document that the command gives for --report or --json, byte for byte. NULL after
 * REWRITE_ERROR, and after rewrite_run() without either option. */
REWRITE_API const char *rewrite_json(const rewrite_job *job);
/* What the command prints to stdout. It may be empty. */
REWRITE_API const char *rewrite_text(const rewrite_job *job);
/* Why the status was not REWRITE_OK, with a line for each check that failed; else NULL. */
REWRITE_API const char *rewrite_error(const rewrite_job *job);
/* The warnings, from index 0. NULL after the last. */
REWRITE_API const char *rewrite_warning(const rewrite_job *job, size_t index);

/* Following a job while it runs ---------------------------------------------------------------- */

/* What is set here holds for all the job's later commands. Callbacks run in the "C" locale. They
 * must return, and must not run or free their job. A NULL callback removes the one before. */

/* Ignore kinds that you do not know. */
typedef enum rewrite_message_kind {
    REWRITE_MESSAGE_OUTPUT = 0,  /* whole lines of rewrite_text() */
    REWRITE_MESSAGE_WARNING = 1, /* one line without its line break, as are the next two */
    REWRITE_MESSAGE_FAILED_CHECK = 2,
    REWRITE_MESSAGE_ERROR = 3,
    REWRITE_MESSAGE_DETAIL = 4 /* whole lines that explain the message before */
} rewrite_message_kind;

/* Is called on the job's thread with all that the command would print, as it arises. Returns NULL.
 * If it cannot deliver a REWRITE_MESSAGE_OUTPUT it may return the reason, which is copied: the job
 * then ends with that error, and writes no model. */
typedef const char *(*rewrite_listener)(void *context, rewrite_message_kind kind, const char *text);
REWRITE_API void rewrite_set_listener(rewrite_job *job, rewrite_listener listener, void *context);

/* Is called while weights are written, with the bytes done and the bytes in all, by one of the
 * job's worker threads at a time. --quiet turns it off. */
typedef void (*rewrite_progress)(void *context, uint64_t done, uint64_t total);
REWRITE_API void rewrite_set_progress(rewrite_job *job, rewrite_progress progress, void *context);

/* Whether the text may have a terminal's colour codes. At first it may not. */
REWRITE_API void rewrite_set_color(rewrite_job *job, int enabled);

/* For a process that is about to end in the middle of a job: removes the hidden files that the job
 * is writing. The job must not go on afterwards. Call it from an atexit() hook, or from a signal
 * handler that runs on the job's thread; signals to that thread wait while files are renamed. */
REWRITE_API void rewrite_abandon(rewrite_job *job);

#ifdef __cplusplus
}
#endif

#endif
