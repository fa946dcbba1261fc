/* Files that are written under a hidden name, and removed if the process is interrupted.
 * All must be handled by one thread. */
#pragma once

#include "base/error.h"
#include "files/permissions.h"

typedef struct Temporary {
    const char *path; /* NULL once it is renamed, kept or removed */
    int fd;
} Temporary;

/* Creates an empty file beside `destination`, with that file's permissions if it exists, but at no
 * time open to more than `readers`. */
MUST_CHECK bool temporary_create(Temporary *file, const char *destination, Readers readers,
                                 Arena *arena, Error *err);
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

/* While held, interrupts wait. */
void hold_interrupts(bool hold);
