#include "diff/catalog.h"

#include "weights/rearrange.h"

enum { MOST_PARTS = 16, MOST_UNDIGESTED = 4 };

/* A weight, as it is or turned. */
typedef struct Entry {
    Value *weight;
    const Tensor *tensor;
    size_t order;
} Entry;

/* The entries under one hash. */
typedef struct Shelf {
    VEC(Entry) entries;
    size_t kept;      /* so many at the front are accounted for */
    bool is_digested; /* they are in `by_digest` too */
} Shelf;

typedef VEC(int64_t) Heights;

struct Catalog {
    Alignment *alignment;
    const bool *is_kept;
    Map heights_by_first_row, by_sample, by_digest;
    size_t count;
};

static int64_t height_of(const Tensor *tensor)
{
    return tensor_has_axes(tensor) ? tensor->dims[0] : 1;
}

static const Tensor *rows_of(const Catalog *catalog, const Tensor *tensor, int64_t first,
                             int64_t count)
{
    return tensor_has_axes(tensor) && tensor->size
               ? tensor_rows(catalog->alignment->arena, tensor, first, count)
               : tensor;
}

static const Tensor *transposed(const Catalog *catalog, const Tensor *tensor)
{
    return tensor->rank >= 2 && tensor_has_axes(tensor)
               ? tensor_matrix_transpose(catalog->alignment->arena, tensor)
               : NULL;
}

/* What is under a hash; zeroes at first. */
static void *under(Map *map, uint64_t hash, size_t size)
{
    void **slot = map_slot(map, &hash, sizeof hash);
    if (!*slot)
        *slot = arena_alloc(map->arena, 1, size);
    return *slot;
}

static void shelve(Map *map, uint64_t hash, Entry entry)
{
    Shelf *shelf = under(map, hash, sizeof *shelf);
    PUSH(map->arena, &shelf->entries, entry);
}

/* The heights of the entries that may begin with a row of a tensor. */
static Heights *heights_at(Catalog *catalog, const Tensor *tensor, int64_t row)
{
    return under(&catalog->heights_by_first_row,
                 sample_of(catalog->alignment->models, rows_of(catalog, tensor, row, 1)),
                 sizeof(Heights));
}

static void add_entry(Catalog *catalog, Value *weight, const Tensor *tensor)
{
    shelve(&catalog->by_sample, sample_of(catalog->alignment->models, tensor),
           (Entry){.weight = weight, .tensor = tensor, .order = catalog->count++});
    Heights *heights = heights_at(catalog, tensor, 0);
    EACH (height, *heights)
        if (*height == height_of(tensor))
            return;
    PUSH(catalog->alignment->arena, heights, height_of(tensor));
}

Catalog *catalog_of(Alignment *alignment, Values weights, const bool *is_kept)
{
    Arena *arena = alignment->arena;
    Catalog *catalog = NEW(arena, Catalog, 1);
    *catalog = (Catalog){.alignment = alignment,
                         .is_kept = is_kept,
                         .heights_by_first_row = {.arena = arena},
                         .by_sample = {.arena = arena},
                         .by_digest = {.arena = arena}};
    EACH (weight, weights) {
        add_entry(catalog, *weight, (*weight)->tensor);
        const Tensor *other = transposed(catalog, (*weight)->tensor);
        if (other)
            add_entry(catalog, *weight, other);
    }
    return catalog;
}

/* A digest reads the whole tensor, so it is taken only where samples tell too little apart. */
static Shelf *shelf_for(Catalog *catalog, const Tensor *tensor)
{
    ModelPair *models = catalog->alignment->models;
    uint64_t sample = sample_of(models, tensor);
    Shelf *shelf = under(&catalog->by_sample, sample, sizeof *shelf);
    if (shelf->entries.count <= MOST_UNDIGESTED)
        return shelf;
    if (!shelf->is_digested)
        EACH (entry, shelf->entries)
            shelve(&catalog->by_digest, sample ^ digest_of(models, entry->tensor), *entry);
    shelf->is_digested = true;
    return under(&catalog->by_digest, sample ^ digest_of(models, tensor), sizeof *shelf);
}

static bool is_kept(const Catalog *catalog, const Entry *entry)
{
    return catalog->is_kept[entry->weight->id];
}

static const Entry *find_entry(Catalog *catalog, const Tensor *tensor)
{
    Shelf *shelf = shelf_for(catalog, tensor);
    while (shelf->kept < shelf->entries.count && is_kept(catalog, &shelf->entries.at[shelf->kept]))
        shelf->kept++;
    for (int wants_kept = 0; wants_kept < 2; wants_kept++) {
        for (size_t i = wants_kept ? 0 : shelf->kept; i < shelf->entries.count; i++) {
            const Entry *entry = &shelf->entries.at[i];
            if (is_kept(catalog, entry) == wants_kept &&
                same_tensors(catalog->alignment->models, entry->tensor, tensor))
                return entry;
        }
    }
    return NULL;
}

Value *find_whole(Catalog *catalog, const Tensor *tensor)
{
    const Entry *entry = find_entry(catalog, tensor);
    return entry ? entry->weight : NULL;
}

static bool is_preferred(const Catalog *catalog, const Entry *a, const Entry *b)
{
    return is_kept(catalog, a) == is_kept(catalog, b) ? a->order < b->order : is_kept(catalog, b);
}

/* The entry that a tensor continues with at `row`. */
static const Entry *find_part(Catalog *catalog, const Tensor *tensor, int64_t row)
{
    const Entry *best = NULL;
    const Heights *heights = heights_at(catalog, tensor, row);
    EACH (height, *heights) {
        if (*height > height_of(tensor) - row)
            continue;
        const Entry *entry = find_entry(catalog, rows_of(catalog, tensor, row, *height));
        if (entry && (!best || is_preferred(catalog, entry, best)))
            best = entry;
    }
    return best;
}

static Values find_stack(Catalog *catalog, const Tensor *tensor, bool *is_transposed)
{
    Values parts = {0};
    for (int64_t row = 0; row < height_of(tensor);) {
        const Entry *part = parts.count < MOST_PARTS ? find_part(catalog, tensor, row) : NULL;
        if (!part)
            return (Values){0};
        PUSH(catalog->alignment->arena, &parts, part->weight);
        *is_transposed = part->tensor != part->weight->tensor;
        row += MAX(height_of(part->tensor), 1);
    }
    return parts;
}

Values find_parts(Catalog *catalog, const Tensor *tensor, bool *is_transposed)
{
    Values parts = find_stack(catalog, tensor, is_transposed);
    const Tensor *other = parts.count ? NULL : transposed(catalog, tensor);
    return other ? find_stack(catalog, other, is_transposed) : parts;
}
