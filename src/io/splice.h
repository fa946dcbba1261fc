/* Puts tensors back into a skeleton and opens its envelopes (see io/wire.h), and so lays out the
 * files to write. Nothing is read or written here. */
#pragma once

#include "io/export.h"
#include "weights/store.h"

typedef struct FileLayout {
    Placements placements;
    uint64_t size;
} FileLayout;

typedef struct Storage {
    /* The location for large tensors, or NULL to keep all inline. */
    const char *data_name;
    /* Optional: from a Source's address to its location. Tensors that lie there stay there. */
    const Map *links;
} Storage;

typedef struct Layout {
    FileLayout model, data;
    Strings linked; /* the locations in `links` that are used */
    uint64_t linked_size;
} Layout;

Layout splice_tensors(const Skeleton *skeleton, Storage storage, Arena *arena);
