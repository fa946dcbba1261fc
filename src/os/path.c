#include "os/path.h"

#include "base/text.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

/* As many as Linux follows. */
enum { MAX_LINKS = 40 };

const char *path_folder(Arena *arena, const char *path)
{
    return dirname(arena_printf(arena, "%s", path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

bool path_is_absolute(const char *path)
{
    return *path == '/';
}

const char *path_join(Arena *arena, const char *folder, const char *name)
{
    const char *slash = *folder && !*path_name(folder) ? "" : "/";
    return equals(folder, ".") ? name : arena_printf(arena, "%s%s%s", folder, slash, name);
}

const char *path_resolve(Arena *arena, const char *folder, const char *path)
{
    return path_is_absolute(path) ? path : path_join(arena, folder, path);
}

const char *path_real(Arena *arena, const char *path)
{
    char real[PATH_MAX];
    return realpath(path, real) ? arena_printf(arena, "%s", real) : NULL;
}

const char *path_under(const char *path, const char *folder)
{
    if (!folder)
        return NULL;
    size_t length = equals(folder, "/") ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

/* The real path of a folder entry, which may itself be a link or not exist. */
static const char *entry_path(Arena *arena, const char *path)
{
    const char *folder = path_real(arena, path_folder(arena, path));
    return folder ? path_join(arena, folder, path_name(path)) : "";
}

/* Where a link leads, in one step. NULL if `path` is no link. */
static const char *link_target(Arena *arena, const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    if (length < 0)
        return NULL;
    return path_resolve(arena, path_folder(arena, path),
                        arena_printf(arena, "%.*s", (int)length, target));
}

bool path_replaces(Arena *arena, const char *path, const char *opened)
{
    const char *entry = entry_path(arena, path);
    for (int links = 0; opened && links <= MAX_LINKS; links++) {
        if (equals(entry, entry_path(arena, opened)))
            return true;
        opened = link_target(arena, opened);
    }
    return false;
}
