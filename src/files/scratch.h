/* Files that a command needs only while it runs. They lie in $TMPDIR, and only their owner may read
 * them. */
#pragma once

#include "files/write.h"

/* A zeroed one holds no file. */
typedef struct Scratch {
    Writer result; /* of a dry run that is verified */
    Writer twin;   /* see verify/twin.h */
    Temporary spool;
    Temporary statistics, rounded; /* of --calibrate */
} Scratch;

/* Writes a model in place of what the writer held, and gives the path to load it from, or NULL. */
const char *scratch_write_model(Writer *writer, const Model *model, const Workers *workers,
                                Error *err);
/* Opens one of the Temporaries for writing and reading at any offset. */
MUST_CHECK bool scratch_open_spool(Temporary *spool, Arena *arena, Error *err);

/* As writer_abandon() and writer_free(). */
void scratch_abandon(const Scratch *scratch);
void scratch_free(Scratch *scratch);
