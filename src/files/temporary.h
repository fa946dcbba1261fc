/* Files that are written under a hidden name, and then renamed or removed. All of a Temporary's
 * functions are for one thread. */
#pragma once

#include "base/error.h"
#include "files/permissions.h"

/* A zeroed one is no file. */
typedef struct Temporary {
    /* NULL once it is renamed, kept or removed. Atomic for temporary_abandon(). */
    _Atomic(const char *) path;
    Descriptor fd;
} Temporary;

/* Creates an empty file beside `destination`, with that file's permissions if it exists, but at no
 * time open to more than `readers`. */
MUST_CHECK bool temporary_create(Temporary *file, const char *destination, Readers readers,
                                 Arena *arena, Error *err);
/* This process's hidden name number `attempt`. */
const char *temporary_name(Arena *arena, unsigned attempt);
/* Whether a file of this name, in any run, is one of these. */
bool is_temporary_name(const char *name);
/* Gives `original` a second hidden name. False if the file system has no hard links. */
MUST_CHECK bool temporary_link(Temporary *file, const Temporary *original, Arena *arena);
/* Closes it, after flushing it to disk if it is to be `durable`. */
MUST_CHECK bool temporary_close(Temporary *file, bool durable, const char *destination, Error *err);
MUST_CHECK bool temporary_rename(Temporary *file, const char *destination, Error *err);
/* Leaves it on disk under its hidden name. */
void temporary_keep(Temporary *file);
/* Does nothing if it is gone already, or was never created. */
void temporary_remove(Temporary *file);

/* Removes the file's name and changes nothing in memory, for a process that is about to end. Safe
 * in a signal handler that interrupts any of the functions above. */
void temporary_abandon(const Temporary *file);
