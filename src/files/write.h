/* Writing a model, in three steps: plan, stage, commit. Until the commit, nothing that existed has
 * changed; during it, the model's name never leads to weights that are not its own. */
#pragma once

#include "files/temporary.h"
#include "io/splice.h"

typedef struct Writer {
    Arena arena;
    const Model *model;
    const char *path;
    const char *data_path; /* NULL if no data file is written */
    Skeleton skeleton;
    Map links;
    Storage storage;
    Layout layout;
    bool is_private; /* only the owner may read the files; set it before writer_plan() */
    /* `interim` is the model with `data` under its hidden name. `duplicate` takes the data's real
     * name while `interim` still needs the hidden one. */
    Temporary data, duplicate, interim, final;
} Writer;

/* Lays the files out and checks their names. The writer must be zeroed otherwise. Call
 * writer_free() whatever the outcome. */
MUST_CHECK bool writer_plan(Writer *writer, const Model *model, const char *path, bool link_weights,
                            Error *err);
/* Writes under hidden names. */
MUST_CHECK bool writer_stage(Writer *writer, const Workers *workers, Error *err);
/* Where the staged model can be loaded from. */
const char *writer_staged_path(const Writer *writer);
/* Closes those files of a model that the commit will replace, since Windows replaces no open file.
 * The commit does so itself for the model that it writes. */
void writer_close_replaced(const Writer *writer, const Model *model);
MUST_CHECK bool writer_commit(Writer *writer, Error *err);
/* For a process that is about to end: removes whatever is staged. Safe in a signal handler that
 * interrupts the writer's thread at any point. */
void writer_abandon(const Writer *writer);
/* Removes whatever is staged and not committed, and leaves the writer zeroed. */
void writer_free(Writer *writer);

/* Keeps commits in the folder of `path` from running until os_unlock_folder(), so that a model
 * and its data files are opened as a pair. */
Descriptor lock_against_commits(const char *path);
