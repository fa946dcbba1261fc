/* Who may read a result: nobody who cannot read each file that it comes from or replaces. */
#pragma once

#include "os/file.h"

/* A zeroed one admits everybody. The owner is always admitted. */
typedef struct Readers {
    enum { EVERYBODY, ONE_GROUP, OWNER_ONLY } circle;
    uint64_t group; /* for ONE_GROUP */
} Readers;

/* Shuts out whoever may not read a file with this status. */
void narrow_readers(Readers *readers, const FileStatus *status);

/* Gives a file that only its owner can open so far as much of `wanted` as the readers allow. If
 * that fails, it stays private. */
void admit_readers(Descriptor file, Readers readers, Permissions wanted);
