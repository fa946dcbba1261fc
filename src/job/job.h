/* One command while it runs, and what it has to say. Nothing in this folder prints: all text goes
 * through the functions here, to the job's results and its listener. */
#pragma once

#include "base/buffer.h"
#include "files/scratch.h"
#include "files/staging.h"
#include "job/options.h"
#include "rewrite.h"

#include <cJSON.h>

/* What outlasts a command. */
typedef struct Client {
    rewrite_listener listener;
    void *listener_context;
    rewrite_progress progress;
    void *progress_context;
    bool shows_colour;
    bool checks_invariants; /* of the IR, after every stage; for tests */
} Client;

typedef struct Results {
    Arena arena;
    Buffer text, json;
    Strings warnings, failed_checks;
    const char *error;
} Results;

/* While a command runs on one model of a folder; see batch.h. */
typedef struct Part {
    const char *name; /* relative to the folder */
    bool has_siblings;
    Buffer text, markdown; /* of all parts so far */
    /* The rest is for rewriting. */
    const char *destination;   /* that reports name, while options.output is a hidden file */
    const char *configuration; /* the folder of config.json */
    struct GenaiModel *result; /* to be filled */
} Part;

typedef struct rewrite_job {
    Client client;
    Results results;
    /* The rest is in use only while a command runs. */
    Arena arena;
    Options options;
    Table table;
    Part *part;    /* or NULL */
    Writer writer; /* here, like the next two, so that rewrite_abandon() finds it */
    Scratch scratch;
    Staging staging;
    Error err; /* filled by a command that gives REWRITE_ERROR */
} Job;

/* Adds to the text, and frees the buffer. Fails if the listener could not deliver it. */
MUST_CHECK bool job_output(Job *job, Buffer *text);
/* Makes the document the job's JSON, and deletes it. */
void job_set_json(Job *job, cJSON *document);
/* Adds the job's JSON to the text. */
MUST_CHECK bool job_output_json(Job *job);

/* For every kind but REWRITE_MESSAGE_OUTPUT. A single line is made printable first. */
void job_tell(Job *job, rewrite_message_kind kind, const char *text);

void results_free(Results *results);
