#include "base/path.h"

#include "base/text.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

const char *path_folder(Arena *arena, const char *path)
{
    return dirname(arena_printf(arena, "%s", path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_join(Arena *arena, const char *folder, const char *name)
{
    const char *slash = *folder && !*path_name(folder) ? "" : "/";
    return equals(folder, ".") ? name : arena_printf(arena, "%s%s%s", folder, slash, name);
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

bool path_replaces(Arena *arena, const char *path, const char *opened)
{
    const char *entry = entry_path(arena, path), *real = path_real(arena, opened);
    return equals(entry, entry_path(arena, opened)) || (real && equals(entry, real));
}
