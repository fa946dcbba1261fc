/* What each system tells path.c of its file names. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

extern const char PATH_SEPARATORS[];
/* Whether "A" and "a" are one name on the system's usual file system. */
extern const bool USUALLY_IGNORES_CASE;

/* Of the "/", "C:\", "C:" or "\\server\share\" that a path starts with, or 0. */
size_t root_length(const char *path);
/* What a link holds. NULL if `path` is no link. */
const char *read_link(Arena *arena, const char *path);
