#include "base/buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_ROOM = 128 };

void *buffer_extend(Buffer *buffer, size_t size)
{
    if (!buffer->bytes || buffer->size + size >= buffer->capacity) {
        buffer->capacity = MAX(2 * buffer->capacity, buffer->size + size + SPARE_ROOM);
        buffer->bytes = reallocate(buffer->bytes, buffer->capacity, 1);
    }
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
    return buffer->bytes + buffer->size - size;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size)
{
    if (size)
        memcpy(buffer_extend(buffer, size), bytes, size);
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    size_t length = (size_t)vsnprintf(NULL, 0, format, args);
    vsnprintf(buffer_extend(buffer, length), length + 1, format, again);
    va_end(again);
    va_end(args);
}

char *buffer_finish(Buffer *buffer, Arena *arena)
{
    buffer_extend(buffer, 0);
    char *copy = arena_copy(arena, buffer->bytes, buffer->size + 1, 1);
    buffer_free(buffer);
    return copy;
}

void buffer_free(Buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (Buffer){0};
}
