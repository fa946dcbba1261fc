/* Runs recipes into a file. */
#pragma once

#include "weights/tiles.h"

typedef struct Placement {
    const Tensor *tensor;
    uint64_t offset;
} Placement;
typedef VEC(Placement) Placements;

/* Writes each tensor at its offset. `path` is the name that messages give the file. */
MUST_CHECK bool store_tensors(Descriptor fd, const char *path, Placements placements,
                              const Workers *workers, Error *err);
