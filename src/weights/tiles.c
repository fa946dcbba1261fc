#include "weights/tiles.h"

#include "os/memory.h"
#include "os/thread.h"

#include <stdlib.h>

enum {
    /* A tensor that is read in the order in which it is stored needs only small tiles. */
    PLAIN_TILE = 2 << 20,
    /* A transposed one is read across its stored rows, in runs as long as the tile is high. */
    TRANSPOSED_TILE = 32 << 20,
    SHORTEST_RUN = 2 << 10,
    ALL_TILES = 72 << 20,
    MAX_THREADS = 8, /* recipes take some memory of their own on each */
    CACHE_LINE = 64,
};

typedef struct Queue {
    Mutex *lock;
    Tensors tensors;
    size_t index;
    int64_t next_tile;
    size_t transposed_tile;
    uint64_t done, total;
    VisitTile *visit;
    void *context;
    const Workers *workers;
    Error *err;
    bool failed;
} Queue;

static bool is_transposed(const Tensor *tensor)
{
    switch (tensor->recipe) {
    case RECIPE_TRANSPOSE: return true;
    case RECIPE_SELECT: return is_transposed(tensor->select.of);
    case RECIPE_ROWS: return is_transposed(tensor->rows.of);
    case RECIPE_CONVERT: return is_transposed(tensor->convert.of);
    case RECIPE_CONCAT:
        EACH (part, tensor->concat.parts)
            if (is_transposed(*part))
                return true;
        return false;
    default: return false;
    }
}

/* The extent of a full tile on each axis: whole rows, unless that leaves a transpose too few. */
static Box full_tile(const Tensor *tensor, size_t transposed_tile)
{
    Box full = tensor_box(tensor);
    bool transposed = is_transposed(tensor);
    int64_t room =
        (int64_t)((transposed ? transposed_tile : MIN(PLAIN_TILE, transposed_tile)) / full.item);
    for (int axis = full.rank - 1; axis >= 0; axis--) {
        int64_t most = room;
        if (transposed && axis == full.rank - 1)
            most /= MIN(full.extent[axis - 1], SHORTEST_RUN / (int64_t)full.item);
        full.extent[axis] = MIN(full.extent[axis], MAX(most, 1));
        room /= full.extent[axis];
    }
    return full;
}

/* False when `number` is past the tensor's last tile. */
static bool cut_tile(const Tensor *tensor, size_t transposed_tile, int64_t number, Tile *tile)
{
    if (tensor->size == 0)
        return false;
    Box full = full_tile(tensor, transposed_tile), box = tensor_box(tensor);
    for (int axis = box.rank - 1; axis >= 0; axis--) {
        int64_t steps = (box.extent[axis] + full.extent[axis] - 1) / full.extent[axis];
        box.start[axis] = number % steps * full.extent[axis];
        box.extent[axis] = MIN(full.extent[axis], box.extent[axis] - box.start[axis]);
        number /= steps;
    }
    tile->tensor = tensor;
    tile->size = box_make_dense(&box);
    tile->box = box;
    return number == 0;
}

/* Accounts for the tile that a thread has finished, if any, and gives it the next. */
static bool next_tile(Queue *queue, Tile *tile, const Error *failure)
{
    mutex_lock(queue->lock);
    if (failure && !queue->failed) {
        queue->failed = true;
        *queue->err = *failure;
    }
    queue->done += tile->size;
    if (tile->size && queue->workers->progress)
        queue->workers->progress(queue->workers->context, queue->done, queue->total);
    bool found = false;
    while (!queue->failed && !found && queue->index < queue->tensors.count) {
        tile->index = queue->index;
        found = cut_tile(queue->tensors.at[queue->index], queue->transposed_tile,
                         queue->next_tile++, tile);
        if (!found) {
            queue->index++;
            queue->next_tile = 0;
        }
    }
    mutex_unlock(queue->lock);
    return found;
}

static void work(void *argument)
{
    Queue *queue = argument;
    char *block = NULL;
    size_t room = 0;
    Tile tile = {0};
    Error err;
    for (bool ok = true; next_tile(queue, &tile, ok ? NULL : &err);) {
        if (tile.size > room) {
            /* Only the pages that are touched count, so two sizes are enough. */
            room = tile.size > PLAIN_TILE ? queue->transposed_tile : PLAIN_TILE;
            free(block);
            block = reallocate(NULL, room + CACHE_LINE, 1);
            if (room > PLAIN_TILE)
                os_prefer_large_pages(block, room);
        }
        ok = queue->visit(queue->context, &tile, block + bytes_to_alignment(block, CACHE_LINE),
                          &err);
    }
    free(block);
}

bool each_tile(Tensors tensors, VisitTile *visit, void *context, const Workers *workers, Error *err)
{
    Queue queue = {.lock = mutex_new(),
                   .tensors = tensors,
                   .visit = visit,
                   .context = context,
                   .err = err,
                   .workers = workers};
    EACH (tensor, tensors)
        queue.total += (*tensor)->size;
    size_t threads = MIN((size_t)MIN(workers->threads, MAX_THREADS), queue.total / PLAIN_TILE + 1);
    queue.transposed_tile = MIN(TRANSPOSED_TILE, ALL_TILES / threads);

    os_run_on_threads(threads, work, &queue);
    mutex_free(queue.lock);
    return !queue.failed;
}
