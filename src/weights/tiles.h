/* Works through tensors in tiles, on threads, in a fixed amount of memory. */
#pragma once

#include "weights/tensor.h"

typedef struct Workers {
    int threads;
    /* Optional. Called by one thread at a time, with bytes done and bytes in all. */
    void (*progress)(void *context, uint64_t done, uint64_t total);
    void *context;
} Workers;

typedef struct Tile {
    size_t index; /* of its tensor in the list */
    const Tensor *tensor;
    Box box; /* dense */
    size_t size;
} Tile;

/* `memory` has room for the tile. Tiles are visited in no fixed order. */
typedef bool VisitTile(void *context, const Tile *tile, char *memory, Error *err);

/* Visits every tile of every tensor, until one visit fails. */
MUST_CHECK bool each_tile(Tensors tensors, VisitTile *visit, void *context, const Workers *workers,
                          Error *err);
