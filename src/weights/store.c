#include "weights/store.h"

#include "base/os.h"

#include <errno.h>
#include <string.h>

typedef struct Job {
    Arena arena;
    int fd;
    const char *path;
    Tensors tensors;
    VEC(uint64_t) offsets;
} Job;

typedef struct Destination {
    const Job *job;
    uint64_t offset;
} Destination;

/* Parts that are stacked on the first axis are written one by one, so that each may be a copy. */
static void add_tensor(Job *job, const Tensor *tensor, uint64_t offset)
{
    if (tensor->recipe != RECIPE_CONCAT || tensor->concat.axis != 0) {
        PUSH(&job->arena, &job->tensors, tensor);
        PUSH(&job->arena, &job->offsets, offset);
        return;
    }
    EACH (part, tensor->concat.parts) {
        add_tensor(job, *part, offset);
        offset += (*part)->size;
    }
}

static bool write_run(const void *context, uint64_t offset, char *memory, size_t size, Error *err)
{
    const Destination *to = context;
    return os_write(to->job->fd, memory, size, to->offset + offset) ||
           fail(err, "%s: %s", to->job->path, strerror(errno));
}

static bool write_tile(void *context, const Tile *tile, char *memory, Error *err)
{
    const Job *job = context;
    const Tensor *tensor = tile->tensor;
    Destination to = {job, job->offsets.at[tile->index]};
    if (tensor->recipe == RECIPE_FILE) {
        Box whole = tensor_box(tensor);
        uint64_t start = 0;
        for (int axis = 0; axis < whole.rank; axis++)
            start += (uint64_t)tile->box.start[axis] * whole.stride[axis];
        if (os_copy(tensor->file.source->fd, tensor->file.offset + start, job->fd,
                    to.offset + start, tile->size))
            return true;
    }
    return tensor_read(tensor, &tile->box, memory, err) &&
           box_each_run(tensor, &tile->box, memory, write_run, &to, err);
}

bool store_tensors(int fd, const char *path, Placements placements, const Workers *workers,
                   Error *err)
{
    Job job = {.fd = fd, .path = path};
    EACH (placement, placements)
        add_tensor(&job, placement->tensor, placement->offset);
    bool ok = each_tile(job.tensors, write_tile, &job, workers, err);
    arena_free(&job.arena);
    return ok;
}
