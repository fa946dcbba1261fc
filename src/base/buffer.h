/* A growing run of bytes on the heap, always followed by a NUL. A zeroed Buffer is empty. */
#pragma once

#include "base/arena.h"

typedef struct Buffer {
    char *bytes;
    size_t size, capacity;
} Buffer;

/* Adds `size` bytes for the caller to fill. */
void *buffer_extend(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_printf(Buffer *buffer, const char *format, ...) PRINTF(2, 3);
/* Moves the content into the arena and frees the buffer. */
char *buffer_finish(Buffer *buffer, Arena *arena);
void buffer_free(Buffer *buffer);

#define APPEND(buffer, object) buffer_append(buffer, &(object), sizeof(object))
