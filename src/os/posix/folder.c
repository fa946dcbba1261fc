#include "os/folder.h"

#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

Strings os_list_folder(Arena *arena, const char *folder)
{
    Strings names = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (!equals(name, ".") && !equals(name, ".."))
            PUSH(arena, &names, arena_printf(arena, "%s", name));
        free(entries[i]);
    }
    free(entries);
    sort_strings(names);
    return names;
}

Descriptor os_lock_folder(const char *folder, LockKind kind)
{
    Descriptor opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened == NO_DESCRIPTOR)
        return NO_DESCRIPTOR;
    /* A signal that the host program handles ends the wait early. */
    while (flock(opened, kind == SHARED_LOCK ? LOCK_SH : LOCK_EX) != 0 && errno == EINTR)
        continue;
    return opened;
}

void os_unlock_folder(Descriptor folder)
{
    if (folder == NO_DESCRIPTOR)
        return;
    /* Closing alone would leave the lock with any child that was forked meanwhile. */
    flock(folder, LOCK_UN);
    os_close(folder);
}

bool os_create_folder(const char *path)
{
    return mkdir(path, OWNER_BITS | GROUP_BITS | OTHER_BITS) == 0;
}

bool os_remove_folder(const char *path)
{
    return rmdir(path) == 0;
}

bool os_exchange_folders(const char *first, const char *second)
{
#if defined(__linux__) && !defined(PORTABLE)
    if (renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0)
        return true;
#elif defined(__APPLE__)
    if (renamex_np(first, second, RENAME_SWAP) == 0)
        return true;
#endif
    (void)first, (void)second;
    return false;
}

bool os_may_change_folder(const char *path)
{
    return faccessat(AT_FDCWD, path, R_OK | W_OK | X_OK, AT_EACCESS) == 0;
}
