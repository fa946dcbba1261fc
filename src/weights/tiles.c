#include "weights/tiles.h"

#include "os/file.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

enum {
    /* A tensor that is read in the order in which it is stored needs only small tiles. */
    PLAIN_TILE = 2 << 20,
    /* A transposed one is read across its stored rows, in runs as long as the tile is high. */
    TURNED_TILE = 32 << 20,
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
    size_t turned_tile;
    uint64_t done, total;
    VisitTile *visit;
    void *context;
    const Workers *workers;
    Error *err;
    bool failed;
} Queue;

static bool is_turned(const Tensor *tensor)
{
    switch (tensor->recipe) {
    case RECIPE_TRANSPOSE: return true;
    case RECIPE_SELECT: return is_turned(tensor->select.of);
    case RECIPE_ROWS: return is_turned(tensor->rows.of);
    case RECIPE_CONVERT: return is_turned(tensor->convert.of);
    case RECIPE_CONCAT:
        EACH (part, tensor->concat.parts)
            if (is_turned(*part))
                return true;
        return false;
    default: return false;
    }
}

/* The extent of a full tile on each axis: whole rows, unless that leaves a transpose too few. */
static Box tile_form(const Tensor *tensor, size_t turned_tile)
{
    Box form = tensor_box(tensor);
    bool turned = is_turned(tensor);
    int64_t room = (int64_t)((turned ? turned_tile : MIN(PLAIN_TILE, turned_tile)) / form.item);
    for (int axis = form.rank - 1; axis >= 0; axis--) {
        int64_t most = room;
        if (turned && axis == form.rank - 1)
            most /= MIN(form.extent[axis - 1], SHORTEST_RUN / (int64_t)form.item);
        form.extent[axis] = MIN(form.extent[axis], MAX(most, 1));
        room /= form.extent[axis];
    }
    return form;
}

/* False when `number` is past the tensor's last tile. */
static bool cut_tile(const Tensor *tensor, size_t turned_tile, int64_t number, Tile *tile)
{
    if (tensor->size == 0)
        return false;
    Box form = tile_form(tensor, turned_tile), box = tensor_box(tensor);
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
        found =
            cut_tile(queue->tensors.at[queue->index], queue->turned_tile, queue->next_tile++, tile);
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
            room = tile.size > PLAIN_TILE ? queue->turned_tile : PLAIN_TILE;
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
    Queue queue = {PTHREAD_MUTEX_INITIALIZER, tensors,    .visit = visit,
                   .context = context,        .err = err, .workers = workers};
    EACH (tensor, tensors)
        queue.total += (*tensor)->size;
    size_t threads = MIN((size_t)MIN(workers->threads, MAX_THREADS), queue.total / PLAIN_TILE + 1);
    queue.turned_tile = MIN(TURNED_TILE, ALL_TILES / threads);

    pthread_t helpers[MAX_THREADS];
    size_t started = 0;
    while (started + 1 < threads && pthread_create(&helpers[started], NULL, work, &queue) == 0)
        started++;
    work(&queue);
    while (started)
        pthread_join(helpers[--started], NULL);
    return !queue.failed;
}
