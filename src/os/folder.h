/* Folders, and advisory locks on them. */
#pragma once

#include "base/arena.h"
#include "os/file.h"

/* The names in a folder, sorted bytewise. None if it cannot be read. */
Strings os_list_folder(Arena *arena, const char *folder);

typedef enum LockKind { SHARED_LOCK, EXCLUSIVE_LOCK } LockKind;

/* Opens a folder and waits for its lock, which other threads contend for as other processes do.
 * Some network file systems have no locks, and on Windows one user cannot take another's; the
 * folder is then open and not locked. NO_DESCRIPTOR if it cannot be opened. */
Descriptor os_lock_folder(const char *folder, LockKind kind);
/* Also closes it. Takes NO_DESCRIPTOR. */
void os_unlock_folder(Descriptor folder);

/* Fails with EEXIST if the name is taken. The umask applies. */
bool os_create_folder(const char *path);
/* It must be empty. Safe in a signal handler. */
bool os_remove_folder(const char *path);
/* Gives each folder the other's name, in one step. False if the system cannot. */
bool os_exchange_folders(const char *first, const char *second);
/* Whether this process may list it, and add and remove its entries. */
bool os_may_change_folder(const char *path);
