#include "weights/compare.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { SAMPLES = 3, SAMPLE_ELEMENTS = 16, LARGEST_ITEM = 16, SLAB_BYTES = 256 << 10 };

bool tensor_fingerprint(const Tensor *tensor, uint64_t *fingerprint, Error *err)
{
    uint64_t hash = XXH3_64bits_withSeed(tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims,
                                         tensor->dtype);
    for (int sample = 0; sample < SAMPLES && tensor->size; sample++) {
        Box box = tensor_box(tensor);
        for (int axis = 0; axis < box.rank; axis++) {
            int64_t extent = axis == box.rank - 1 ? MIN(box.extent[axis], SAMPLE_ELEMENTS) : 1;
            box.start[axis] = (box.extent[axis] - extent) * sample / (SAMPLES - 1);
            box.extent[axis] = extent;
        }
        _Alignas(uint64_t) char elements[SAMPLE_ELEMENTS * LARGEST_ITEM];
        size_t size = box_make_dense(&box);
        if (!tensor_read(tensor, &box, elements, err))
            return false;
        hash = XXH3_64bits_withSeed(elements, size, hash);
    }
    *fingerprint = hash;
    return true;
}

/* A multiply and a shift spread an offset over all 64 bits. */
#define MIX_FACTOR 0x9e3779b97f4a7c15
enum { MIX_SHIFT = 29 };

/* A sum over bytes, each weighted by its offset, so that the tiling does not matter. */
static bool digest_run(const void *context, uint64_t offset, char *memory, size_t size, Error *err)
{
    (void)err;
    uint64_t *digest = *(uint64_t *const *)context;
    for (size_t i = 0; i < size; i++) {
        uint64_t mixed = (offset + i + 1) * MIX_FACTOR;
        *digest += (mixed ^ (mixed >> MIX_SHIFT)) * (uint8_t)memory[i];
    }
    return true;
}

static bool digest_tile(void *context, const Tile *tile, char *memory, Error *err)
{
    return tensor_read(tile->tensor, &tile->box, memory, err) &&
           box_each_run(tile->tensor, &tile->box, memory, digest_run, &context, err);
}

bool tensor_digest(const Tensor *tensor, uint64_t *digest, Error *err)
{
    *digest = 0;
    return each_tile((Tensors){.at = &tensor, .count = 1}, digest_tile, digest,
                     &(Workers){.threads = 1}, err);
}

typedef struct Comparison {
    const Tensor *other;
    atomic_bool differs;
} Comparison;

/* The other tensor's side of a tile is read in slabs that stay in the cache. */
static bool compare_tile(void *context, const Tile *tile, char *memory, Error *err)
{
    Comparison *comparison = context;
    if (!tensor_read(tile->tensor, &tile->box, memory, err))
        return false;
    int axis = 0;
    while (axis < tile->box.rank - 1 && tile->box.extent[axis] == 1)
        axis++;
    size_t stride = tile->box.stride[axis];
    int64_t step = (int64_t)MAX(SLAB_BYTES / stride, 1);
    char *theirs = reallocate(NULL, (size_t)step, stride);
    bool ok = true;
    for (int64_t at = 0; ok && at < tile->box.extent[axis]; at += step) {
        Box slab = tile->box;
        slab.start[axis] += at;
        slab.extent[axis] = MIN(step, slab.extent[axis] - at);
        size_t size = box_make_dense(&slab);
        ok = tensor_read(comparison->other, &slab, theirs, err);
        if (ok && memcmp(theirs, memory + (size_t)at * stride, size) != 0) {
            comparison->differs = true;
            ok = fail(err, "the tensors differ"); /* which stops the other threads */
        }
    }
    free(theirs);
    return ok;
}

/* Some file systems give different files one number, so the names must agree too. */
static bool is_same_source(const Source *a, const Source *b)
{
    return a == b || (is_same_file(&a->status, &b->status) && strcmp(a->path, b->path) == 0);
}

/* For two tensors of one form: whether they are the same bytes of the same file, arranged alike. */
static bool same_recipe(const Tensor *a, const Tensor *b)
{
    if (a == b || a->recipe != b->recipe)
        return a == b;
    if (a->recipe == RECIPE_TRANSPOSE)
        return memcmp(a->transpose.perm, b->transpose.perm, sizeof a->transpose.perm) == 0 &&
               same_recipe(a->transpose.of, b->transpose.of);
    return a->recipe == RECIPE_FILE && a->file.offset == b->file.offset &&
           is_same_source(a->file.source, b->file.source);
}

bool tensors_equal(const Tensor *a, const Tensor *b, const Workers *workers, bool *equal,
                   Error *err)
{
    *equal = tensor_same_form(a, b);
    if (!*equal || same_recipe(a, b))
        return true;
    /* The tiles should suit the one that is harder to read. */
    const Tensor *tiled = a->recipe == RECIPE_FILE ? b : a;
    Comparison comparison = {.other = tiled == a ? b : a};
    *equal = each_tile((Tensors){.at = &tiled, .count = 1}, compare_tile, &comparison,
                       &(Workers){.threads = workers->threads}, err);
    return *equal || comparison.differs;
}
