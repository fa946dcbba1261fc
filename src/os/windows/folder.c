#include "os/folder.h"

#include "base/text.h"
#include "os/windows/win32.h"

#include <inttypes.h>
#include <wchar.h>

Strings os_list_folder(Arena *arena, const char *folder)
{
    Strings names = {0};
    WidePath pattern;
    if (!widen_path(path_join(arena, folder, "_"), &pattern))
        return names;
    pattern.text[wcslen(pattern.text) - 1] = L'*';
    WIN32_FIND_DATAW entry;
    HANDLE search = FindFirstFileW(pattern.text, &entry);
    if (search == INVALID_HANDLE_VALUE)
        return names;
    do {
        const char *name = to_utf8(arena, entry.cFileName);
        if (!equals(name, ".") && !equals(name, ".."))
            PUSH(arena, &names, name);
    } while (FindNextFileW(search, &entry));
    FindClose(search);
    sort_strings(names);
    return names;
}

/* Windows cannot lock a folder. A mutex that is named after it serves for both kinds of lock, and
 * is free again when its owner dies. */
Descriptor os_lock_folder(const char *folder, LockKind kind)
{
    (void)kind;
    FileStatus status;
    if (!os_status(folder, &status))
        return NO_DESCRIPTOR;
    Arena arena = {0};
    const char *name =
        arena_printf(&arena, "Global\\rewrite-%" PRIx64 "-%" PRIx64, status.device, status.number);
    HANDLE mutex = CreateMutexW(NULL, FALSE, to_utf16(&arena, name));
    arena_free(&arena);
    if (!mutex)
        return NO_DESCRIPTOR;
    WaitForSingleObject(mutex, INFINITE);
    return DESCRIPTOR_OF(mutex);
}

void os_unlock_folder(Descriptor folder)
{
    if (folder == NO_DESCRIPTOR)
        return;
    ReleaseMutex(HANDLE_OF(folder));
    os_close(folder);
}

bool os_create_folder(const char *path)
{
    WidePath wide;
    return widen_path(path, &wide) && succeeded(CreateDirectoryW(wide.text, NULL));
}

bool os_remove_folder(const char *path)
{
    WidePath wide;
    return widen_path(path, &wide) && succeeded(RemoveDirectoryW(wide.text));
}

bool os_exchange_folders(const char *first, const char *second)
{
    (void)first, (void)second;
    return false;
}

bool os_may_change_folder(const char *path)
{
    Descriptor folder = open_shared(
        path, FILE_LIST_DIRECTORY | FILE_ADD_FILE | FILE_ADD_SUBDIRECTORY, OPEN_EXISTING, 0);
    return folder != NO_DESCRIPTOR && os_close(folder);
}
