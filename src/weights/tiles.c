#include "weights/tiles.h"

#include "os/file.h"

#include <pthread.h>
#include <stdint.h>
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
    pthread_mutex_t lock;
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
static Box tile_form(const Tensor *tensor, size_t transposed_tile)
{
    Box form = tensor_box(tensor);
    bool transposed = is_transposed(tensor);
    int64_t room =
        (int64_t)((transposed ? transposed_tile : MIN(PLAIN_TILE, transposed_tile)) / form.item);
    for (int axis = form.rank - 1; axis >= 0; axis--) {
        int64_t most = room;
        if (transposed && axis == form.rank - 1)
            most /= MIN(form.extent[axis - 1], SHORTEST_RUN / (int64_t)form.item);
        form.extent[axis] = MIN(form.extent[axis], MAX(most, 1));
        room /= form.extent[axis];
    }
    return form;
}

/* False when `number` is past the tensor's last tile. */
static bool cut_tile(const Tensor *tensor, size_t transposed_tile, int64_t number, Tile *tile)
{
    if (tensor->size == 0)
        return false;
    Box form = tile_form(tensor, transposed_tile), box = tensor_box(tensor);
    for (int axis = box.rank - 1; axis >= 0; axis--) {
        int64_t steps = (box.extent[axis] + form.extent[axis] - 1) / form.extent[axis];
        box.start[axis] = number % steps * form.extent[axis];
        box.extent[axis] = MIN(form.extent[axis], box.extent[axis] - box.start[axis]);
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
    pthread_mutex_lock(&queue->lock);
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
    pthread_mutex_unlock(&queue->lock);
    return found;
}

static void *work(void *argument)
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
        ok = queue->visit(queue->context, &tile, block + -(uintptr_t)block % CACHE_LINE, &err);
    }
    free(block);
    return NULL;
}

bool each_tile(Tensors tensors, VisitTile *visit, void *context, const Workers *workers, Error *err)
{
    Queue queue = {.lock = PTHREAD_MUTEX_INITIALIZER,
                   .tensors = tensors,
                   .visit = visit,
                   .context = context,
                   .err = err,
                   .workers = workers};
    EACH (tensor, tensors)
        queue.total += (*tensor)->size;
    size_t threads = MIN((size_t)MIN(workers->threads, MAX_THREADS), queue.total / PLAIN_TILE + 1);
    queue.transposed_tile = MIN(TRANSPOSED_TILE, ALL_TILES / threads);

    pthread_t helpers[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], NULL, work, &queue) == 0)
        started++;
    work(&queue);
    while (started)
        pthread_join(helpers[--started], NULL);
    return !queue.failed;
}
