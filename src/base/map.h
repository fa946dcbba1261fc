/* A hash table from byte strings to pointers, in an arena. It cannot be iterated, so nothing that
 * the program writes depends on a hash or an address. Start with `Map map = {.arena = arena}`. */
#pragma once

#include "base/arena.h"

typedef struct Map {
    Arena *arena;
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

/* The value under a key, or NULL. */
void *map_get(const Map *map, const void *key, size_t size);
/* Where the value under a key is kept, until the next map_slot. A new key is copied, and holds
 * NULL. */
void **map_slot(Map *map, const void *key, size_t size);

void *map_get_name(const Map *map, const char *name);
void **map_name_slot(Map *map, const char *name);
