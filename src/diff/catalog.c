#include "diff/catalog.h"

#include "weights/rearrange.h"

enum {
    MOST_PARTS = 16,     /* of a packed weight */
    MOST_UNDIGESTED = 4, /* entries with one fingerprint that are compared one by one */
};

/* A weight, as it is or transposed. */
typedef struct Entry {
    Value *weight;
    const Tensor *tensor;
    size_t order; /* in which it was added */
} Entry;

/* The entries under one hash. */
typedef struct Bucket {
    VEC(Entry) entries;
    size_t kept;      /* so many at the front are accounted for */
    bool is_digested; /* they are in `by_digest` too */
} Bucket;

typedef VEC(int64_t) Heights;

struct Catalog {
    Alignment *alignment;
    const bool *is_kept;
    Map heights_by_first_row, by_fingerprint, by_digest;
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

/* The item under a hash, of `size` bytes. A new one is all zeros. */
static void *get_or_create(Map *map, uint64_t hash, size_t size)
{
    void **slot = map_slot(map, &hash, sizeof hash);
    if (!*slot)
        *slot = arena_alloc(map->arena, 1, size);
    return *slot;
}

static void add_to_bucket(Map *map, uint64_t hash, Entry entry)
{
    Bucket *bucket = get_or_create(map, hash, sizeof *bucket);
    PUSH(map->arena, &bucket->entries, entry);
}

/* The heights of the entries that may begin with a row of a tensor. */
static Heights *heights_at(Catalog *catalog, const Tensor *tensor, int64_t row)
{
    return get_or_create(
        &catalog->heights_by_first_row,
        fingerprint_of(catalog->alignment->models, rows_of(catalog, tensor, row, 1)),
        sizeof(Heights));
}

static void add_entry(Catalog *catalog, Value *weight, const Tensor *tensor)
{
    add_to_bucket(&catalog->by_fingerprint, fingerprint_of(catalog->alignment->models, tensor),
                  (Entry){.weight = weight, .tensor = tensor, .order = catalog->count});
    catalog->count++;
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
                         .by_fingerprint = {.arena = arena},
                         .by_digest = {.arena = arena}};
    EACH (weight, weights) {
        add_entry(catalog, *weight, (*weight)->tensor);
        const Tensor *other = transposed(catalog, (*weight)->tensor);
        if (other)
            add_entry(catalog, *weight, other);
    }
    return catalog;
}

/* A fingerprint samples a tensor. A digest reads all of it, so it is taken only where too many
 * entries share a fingerprint. */
static Bucket *bucket_for(Catalog *catalog, const Tensor *tensor)
{
    ModelPair *models = catalog->alignment->models;
    uint64_t fingerprint = fingerprint_of(models, tensor);
    Bucket *bucket = get_or_create(&catalog->by_fingerprint, fingerprint, sizeof *bucket);
    if (bucket->entries.count <= MOST_UNDIGESTED)
        return bucket;
    if (!bucket->is_digested)
        EACH (entry, bucket->entries)
            add_to_bucket(&catalog->by_digest, fingerprint ^ digest_of(models, entry->tensor),
                          *entry);
    bucket->is_digested = true;
    return get_or_create(&catalog->by_digest, fingerprint ^ digest_of(models, tensor),
                         sizeof *bucket);
}

static bool is_kept(const Catalog *catalog, const Entry *entry)
{
    return catalog->is_kept[entry->weight->id];
}

static const Entry *find_in_bucket(const Catalog *catalog, const Bucket *bucket,
                                   const Tensor *tensor, bool among_kept)
{
    for (size_t i = among_kept ? 0 : bucket->kept; i < bucket->entries.count; i++) {
        const Entry *entry = &bucket->entries.at[i];
        if (is_kept(catalog, entry) == among_kept &&
            same_tensors(catalog->alignment->models, entry->tensor, tensor))
            return entry;
    }
    return NULL;
}

static const Entry *find_entry(Catalog *catalog, const Tensor *tensor)
{
    Bucket *bucket = bucket_for(catalog, tensor);
    while (bucket->kept < bucket->entries.count &&
           is_kept(catalog, &bucket->entries.at[bucket->kept]))
        bucket->kept++;
    const Entry *entry = find_in_bucket(catalog, bucket, tensor, false);
    return entry ? entry : find_in_bucket(catalog, bucket, tensor, true);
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

/* The weights that a tensor is a concatenation of, along its first axis; or none. */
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
