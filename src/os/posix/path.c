#include "os/path.h"

#include "os/path_rules.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

const char PATH_SEPARATORS[] = "/";

#ifdef __APPLE__
const bool USUALLY_IGNORES_CASE = true;
#else
const bool USUALLY_IGNORES_CASE = false;
#endif

size_t root_length(const char *path)
{
    return *path == '/';
}

const char *read_link(Arena *arena, const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    return length < 0 ? NULL : arena_printf(arena, "%.*s", (int)length, target);
}

const char *path_real(Arena *arena, const char *path)
{
    char real[PATH_MAX];
    return realpath(path, real) ? arena_printf(arena, "%s", real) : NULL;
}

const void *path_for_system(Arena *arena, const char *path)
{
    (void)arena;
    return path;
}
