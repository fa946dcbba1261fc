/* Memory. An arena hands out zeroed blocks and frees them all at once. Running out of memory ends
 * the process with status 2, so no allocation here returns NULL. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF(format_index, first)                                                                \
    __attribute__((format(printf, format_index, first), nonnull(format_index)))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef struct Arena {
    struct Chunk *chunks;
    char *next;
    size_t left;
} Arena;

void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *items, size_t count, size_t size);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF(2, 3);
char *arena_vprintf(Arena *arena, const char *format, va_list args) PRINTF(2, 0);
void arena_free(Arena *arena);

#define NEW(arena, Type, count) ((Type *)arena_alloc(arena, count, sizeof(Type)))

/* How far it is from an address to the next multiple of `alignment`. */
static inline size_t bytes_to_alignment(const void *address, size_t alignment)
{
    return -(uintptr_t)address % alignment;
}

/* For allocations that another library makes. */
_Noreturn void out_of_memory(void);

/* realloc, for memory that is released with free. */
void *reallocate(void *block, size_t count, size_t size) __attribute__((returns_nonnull));

/* A growing array in an arena. A zeroed one is empty; PUSH may move the items. */
#define VEC(Type)                                                                                  \
    struct {                                                                                       \
        Type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }
#define PUSH(arena, vec, ...)                                                                      \
    ((vec)->at = arena_grow(arena, (vec)->at, (vec)->count, &(vec)->capacity, sizeof *(vec)->at),  \
     (vec)->at[(vec)->count] = (__VA_ARGS__), (vec)->count++)
#define EACH(item, vec)                                                                            \
    for (__typeof__(*(vec).at) *item = (vec).at; item && item < (vec).at + (vec).count; item++)

void *arena_grow(Arena *arena, void *items, size_t count, size_t *capacity, size_t size)
    __attribute__((returns_nonnull));

typedef VEC(const char *) Strings;
