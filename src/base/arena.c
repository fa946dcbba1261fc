#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* To AddressSanitizer a chunk is one block, unless it is told of the gaps between ours. */
#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
enum { GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
enum { GAP = 0 };
#endif

enum { CHUNK_SIZE = 32 << 10, ALIGNMENT = 8, FIRST_CAPACITY = 4, SHORT_TEXT = 256 };

typedef struct Chunk {
    struct Chunk *older;
    alignas(ALIGNMENT) char bytes[];
} Chunk;

_Noreturn void out_of_memory(void)
{
    fputs("rewrite: out of memory\n", stderr);
    exit(2);
}

static size_t checked_size(size_t count, size_t size)
{
    if (size && count > SIZE_MAX / 2 / size)
        out_of_memory();
    return MAX(count * size, 1);
}

void *reallocate(void *block, size_t count, size_t size)
{
    void *moved = realloc(block, checked_size(count, size));
    if (!moved)
        out_of_memory();
    return moved;
}

static char *add_chunk(Arena *arena, size_t size)
{
    Chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk)
        out_of_memory();
    chunk->older = arena->chunks;
    arena->chunks = chunk;
    return chunk->bytes;
}

void *arena_alloc(Arena *arena, size_t count, size_t size)
{
    size_t bytes = (checked_size(count, size) + GAP + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (bytes > CHUNK_SIZE / 4)
        return add_chunk(arena, count * size);
    if (bytes > arena->left) {
        arena->next = add_chunk(arena, CHUNK_SIZE);
        arena->left = CHUNK_SIZE;
    }
    arena->next += bytes;
    arena->left -= bytes;
    ASAN_POISON_MEMORY_REGION(arena->next - bytes + count * size, bytes - count * size);
    return arena->next - bytes;
}

void *arena_copy(Arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = arena_alloc(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

void *arena_grow(Arena *arena, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = MAX(2 * count, FIRST_CAPACITY);
    void *larger = arena_alloc(arena, *capacity, size);
    return count ? memcpy(larger, items, count * size) : larger;
}

char *arena_vprintf(Arena *arena, const char *format, va_list args)
{
    char first_try[SHORT_TEXT];
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(first_try, sizeof first_try, format, args);
    if (length < 0)
        out_of_memory();
    size_t size = (size_t)length + 1;
    char *text = NEW(arena, char, size);
    if (size <= sizeof first_try)
        memcpy(text, first_try, size);
    else
        vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void arena_free(Arena *arena)
{
    for (Chunk *chunk = arena->chunks, *older; chunk; chunk = older) {
        older = chunk->older;
        free(chunk);
    }
    *arena = (Arena){0};
}
