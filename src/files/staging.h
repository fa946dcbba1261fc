/* Writing a folder. It is filled under a hidden name beside its destination, and takes that name in
 * one step. Files in the old folder that are not ours (manifest.h) move into the new one. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A zeroed one holds nothing. */
typedef struct Staging {
    Arena arena;
    const char *destination; /* as the user named it */
    const char *real;        /* the same, without links */
    const char *path;        /* the hidden folder */
    const char *leftovers; /* after the commit: a folder with files that would not move, or NULL */
    bool is_trial;
    /* What staging_abandon() removes, the latest first. */
    _Atomic(const struct StagedEntry *) entries;
} Staging;

/* Fails if the destination cannot become a folder, or be replaced by one. A trial lies among the
 * temporary files, and is never committed. */
MUST_CHECK bool staging_begin(Staging *staging, const char *destination, bool is_trial, Error *err);

/* The path at which to write the file `name`, whose folders now exist; or NULL. */
const char *staging_add(Staging *staging, const char *name, Error *err);
MUST_CHECK bool staging_write(Staging *staging, const char *name, const Buffer *text, Error *err);
MUST_CHECK bool staging_copy(Staging *staging, const char *name, const char *original, Error *err);

/* Fails if a commit would cost a file that is not ours. */
MUST_CHECK bool staging_check(Staging *staging, Error *err);
MUST_CHECK bool staging_commit(Staging *staging, Error *err);

/* As writer_abandon() and writer_free(). */
void staging_abandon(const Staging *staging);
void staging_free(Staging *staging);
