#include "weights/store.h"

#include "base/map.h"
#include "weights/family.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct Store {
    Arena arena;
    Descriptor fd;
    const char *path;
    Tensors tensors;
    VEC(uint64_t) offsets;
    Map families; /* from a Family to its members' offsets */
} Store;

typedef struct Destination {
    const Store *store;
    uint64_t offset;
} Destination;

#define NOT_PLACED UINT64_MAX

/* True if the member will be written along with the family's first. */
static bool join_family(Store *store, const Tensor *member, uint64_t offset)
{
    void **slot = map_slot(&store->families, &member->member.family, sizeof(const Family *));
    uint64_t *offsets = *slot;
    if (!offsets) {
        offsets = NEW(&store->arena, uint64_t, FAMILY_SIZE);
        for (int i = 0; i < FAMILY_SIZE; i++)
            offsets[i] = NOT_PLACED;
        *slot = offsets;
    }
    int index = member->member.index;
    if (offsets[index] != NOT_PLACED || (index > 0 && offsets[0] == NOT_PLACED))
        return false;
    offsets[index] = offset;
    return index > 0;
}

/* Parts that are stacked on the first axis are written one by one, so that each may be a copy. */
static void add_tensor(Store *store, const Tensor *tensor, uint64_t offset)
{
    while (tensor->recipe == RECIPE_VIEW)
        tensor = tensor->viewed;
    if (tensor->recipe == RECIPE_MEMBER && join_family(store, tensor, offset))
        return;
    if (tensor->recipe != RECIPE_CONCAT || tensor->concat.axis != 0) {
        PUSH(&store->arena, &store->tensors, tensor);
        PUSH(&store->arena, &store->offsets, offset);
        return;
    }
    EACH (part, tensor->concat.parts) {
        add_tensor(store, *part, offset);
        offset += (*part)->size;
    }
}

static bool write_run(const void *context, uint64_t offset, char *memory, size_t size, Error *err)
{
    const Destination *to = context;
    return os_write(to->store->fd, memory, size, to->offset + offset) ||
           fail(err, "%s: %s", to->store->path, strerror(errno));
}

static bool write_family(const Store *store, const Tile *tile, const uint64_t *offsets, Error *err)
{
    const Family *family = tile->tensor->member.family;
    /* A row that is larger than a tile is written along with its first tile. */
    for (int axis = 1; axis < tile->box.rank; axis++)
        if (tile->box.start[axis])
            return true;
    char *rows[FAMILY_SIZE];
    bool ok = family_rows(family, tile->box.start[0], tile->box.extent[0], true, rows, err);
    for (int i = 0; ok && i < family->count; i++) {
        size_t row = tensor_box(family->members[i]).stride[0];
        ok = offsets[i] == NOT_PLACED ||
             write_run(&(Destination){.store = store, .offset = offsets[i]},
                       (uint64_t)tile->box.start[0] * row, rows[i],
                       (size_t)tile->box.extent[0] * row, err);
    }
    free(rows[0]);
    return ok;
}

static bool write_tile(void *context, const Tile *tile, char *memory, Error *err)
{
    const Store *store = context;
    const Tensor *tensor = tile->tensor;
    Destination to = {.store = store, .offset = store->offsets.at[tile->index]};
    const uint64_t *offsets =
        tensor->recipe == RECIPE_MEMBER
            ? map_get(&store->families, &tensor->member.family, sizeof(const Family *))
            : NULL;
    if (offsets && offsets[0] == to.offset)
        return write_family(store, tile, offsets, err);
    if (tensor->recipe == RECIPE_FILE) {
        Box whole = tensor_box(tensor);
        uint64_t start = 0;
        for (int axis = 0; axis < whole.rank; axis++)
            start += (uint64_t)tile->box.start[axis] * whole.stride[axis];
        if (os_copy(tensor->file.source->fd, tensor->file.offset + start, store->fd,
                    to.offset + start, tile->size))
            return true;
    }
    return tensor_read(tensor, &tile->box, memory, err) &&
           box_each_run(tensor, &tile->box, memory, write_run, &to, err);
}

bool store_tensors(Descriptor fd, const char *path, Placements placements, const Workers *workers,
                   Error *err)
{
    Store store = {.fd = fd, .path = path, .families = {.arena = &store.arena}};
    EACH (placement, placements)
        add_tensor(&store, placement->tensor, placement->offset);
    bool ok = each_tile(store.tensors, write_tile, &store, workers, err);
    arena_free(&store.arena);
    return ok;
}
