#include "os/path.h"

#include "base/text.h"
#include "os/folder.h"
#include "os/path_rules.h"

/* As many as Linux follows. */
enum { MAX_LINKS = 40 };

static bool is_separator(char c)
{
    return c && strchr(PATH_SEPARATORS, c);
}

/* These two shorten the first `length` bytes of a path, but never its root. */
static size_t without_separators(const char *path, size_t length)
{
    for (size_t root = root_length(path); length > root && is_separator(path[length - 1]);)
        length--;
    return length;
}

static size_t without_name(const char *path, size_t length)
{
    for (size_t root = root_length(path); length > root && !is_separator(path[length - 1]);)
        length--;
    return length;
}

const char *path_folder(Arena *arena, const char *path)
{
    size_t end = without_separators(path, strlen(path));
    size_t length = without_separators(path, without_name(path, end));
    return length ? arena_printf(arena, "%.*s", (int)length, path) : ".";
}

const char *path_name(const char *path)
{
    return path + without_name(path, strlen(path));
}

const char *path_last_name(Arena *arena, const char *path)
{
    return path_name(
        arena_printf(arena, "%.*s", (int)without_separators(path, strlen(path)), path));
}

bool path_has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && equals_but_for_case(dot, extension);
}

bool path_is_absolute(const char *path)
{
    return root_length(path) > 0;
}

const char *path_with_slashes(Arena *arena, const char *path)
{
    char *copy = arena_printf(arena, "%s", path);
    for (char *c = strpbrk(copy, PATH_SEPARATORS); c; c = strpbrk(c + 1, PATH_SEPARATORS))
        *c = '/';
    return copy;
}

/* It goes on with the separator that the folder was spelt with. */
const char *path_join(Arena *arena, const char *folder, const char *name)
{
    if (equals(folder, "."))
        return name;
    const char *last = *folder ? strchr(folder, '\0') - 1 : "";
    if (is_separator(*last) || (*last == ':' && !*path_name(folder)))
        return arena_printf(arena, "%s%s", folder, name);
    const char *separator = strpbrk(folder, PATH_SEPARATORS);
    return arena_printf(arena, "%s%c%s", folder, separator ? *separator : '/', name);
}

const char *path_resolve(Arena *arena, const char *folder, const char *path)
{
    return path_is_absolute(path) ? path : path_join(arena, folder, path);
}

const char *path_under(const char *path, const char *folder)
{
    if (!folder)
        return NULL;
    size_t length = strlen(folder);
    length -= length && folder[length - 1] == '/'; /* of a root */
    return strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

/* The real path of a folder entry, which may itself be a link or not exist. */
static const char *entry_path(Arena *arena, const char *path)
{
    const char *folder = path_real(arena, path_folder(arena, path));
    return folder ? path_join(arena, folder, path_name(path)) : "";
}

/* The name under which its folder lists an entry. Hard links are entries of their own. */
static const char *listed_name(Arena *arena, const char *path, const FileStatus *status)
{
    const char *folder = path_folder(arena, path), *name = path_name(path), *found = name;
    Strings names = os_list_folder(arena, folder);
    if (is_among(names, name))
        return name;
    EACH (each, names) {
        FileStatus other;
        if (os_status_of_entry(path_join(arena, folder, *each), &other) &&
            is_same_file(status, &other) && (found == name || equals_but_for_case(*each, name)))
            found = *each;
    }
    return found;
}

/* On Windows, macOS and exFAT one entry has many spellings: in another case, with accents composed
 * in another way, or as a short name. Only the file system knows them, once the entry exists. */
static bool is_same_entry(Arena *arena, const char *a, const char *b)
{
    if (equals(a, b) || !*path_name(a) || !*path_name(b))
        return equals(a, b);
    FileStatus first, second;
    bool has_first = os_status_of_entry(a, &first), has_second = os_status_of_entry(b, &second);
    if (!has_first || !has_second)
        return USUALLY_IGNORES_CASE && has_first == has_second && equals_but_for_case(a, b);
    return is_same_file(&first, &second) &&
           is_same_entry(arena, path_folder(arena, a), path_folder(arena, b)) &&
           equals(listed_name(arena, a, &first), listed_name(arena, b, &second));
}

bool path_replaces(Arena *arena, const char *path, const char *opened)
{
    const char *entry = entry_path(arena, path);
    for (int links = 0; opened && links <= MAX_LINKS; links++) {
        if (is_same_entry(arena, entry, entry_path(arena, opened)))
            return true;
        const char *target = read_link(arena, opened);
        opened = target ? path_resolve(arena, path_folder(arena, opened), target) : NULL;
    }
    return false;
}
