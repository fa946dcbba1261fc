#include "base/map.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { FIRST_CAPACITY = 16 };

typedef struct MapEntry {
    const void *key; /* NULL in a free entry */
    uint32_t size, hash;
    void *value;
} MapEntry;

static MapEntry *find(const Map *map, const void *key, size_t size, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

static void grow(Map *map)
{
    Map old = *map;
    map->capacity = MAX(2 * old.capacity, FIRST_CAPACITY);
    map->entries = NEW(map->arena, MapEntry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const MapEntry *entry = &old.entries[i];
        if (entry->key)
            *find(map, entry->key, entry->size, entry->hash) = *entry;
    }
}

void *map_get(const Map *map, const void *key, size_t size)
{
    return map->count ? find(map, key, size, (uint32_t)XXH3_64bits(key, size))->value : NULL;
}

void **map_slot(Map *map, const void *key, size_t size)
{
    bool is_three_quarters_full = 4 * map->count >= 3 * map->capacity;
    if (is_three_quarters_full)
        grow(map);
    uint32_t hash = (uint32_t)XXH3_64bits(key, size);
    MapEntry *entry = find(map, key, size, hash);
    if (!entry->key) {
        *entry = (MapEntry){
            .key = arena_copy(map->arena, key, size, 1), .size = (uint32_t)size, .hash = hash};
        map->count++;
    }
    return &entry->value;
}

void *map_get_name(const Map *map, const char *name)
{
    return map_get(map, name, strlen(name));
}

void **map_name_slot(Map *map, const char *name)
{
    return map_slot(map, name, strlen(name));
}
