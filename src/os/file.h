/* Files. A call that fails leaves the cause in errno; it is ENODATA when a file ends early. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* An open file or folder. Child processes do not inherit it. */
typedef int Descriptor;
enum { NO_DESCRIPTOR = -1 };

/* Bits as chmod(1) numbers them. On Windows every file has them all, and setting them does nothing:
 * who may read a new file is its folder's choice. */
typedef unsigned Permissions;
enum { OWNER_BITS = 0700, GROUP_BITS = 0070, OTHER_BITS = 0007 };
enum { READ_BITS = 0444, WRITE_BITS = 0222 };

typedef enum FileKind { REGULAR_FILE, FOLDER, SPECIAL_FILE } FileKind;

typedef struct FileStatus {
    FileKind kind;
    uint64_t size;
    uint64_t device, number; /* together, they identify the file */
    int64_t modified_seconds, modified_nanoseconds;
    Permissions permissions;
    uint64_t group;
    bool is_in_cloud; /* reading it would download it, as from OneDrive or iCloud */
} FileStatus;

/* Follows links. */
bool os_status(const char *path, FileStatus *status);
bool os_status_of_open(Descriptor file, FileStatus *status);
/* Of a link itself, which is a SPECIAL_FILE. */
bool os_status_of_entry(const char *path, FileStatus *status);
/* Whether a folder has this entry, even if that is a link to nothing. */
static inline bool os_entry_exists(const char *path)
{
    return os_status_of_entry(path, &(FileStatus){0});
}

static inline bool is_same_file(const FileStatus *a, const FileStatus *b)
{
    return a->device == b->device && a->number == b->number;
}

/* These three give NO_DESCRIPTOR on failure. The first does not wait for a named pipe's writer. */
Descriptor os_open_to_read(const char *path);
/* For writing and reading. Fails with EEXIST if the name is taken. The umask applies. */
Descriptor os_create(const char *path, Permissions permissions);
/* Empties the file if it exists. It may be a device or a pipe. */
Descriptor os_open_to_overwrite(const char *path);
/* To read its bytes in order, so it may be a pipe. NULL on failure. */
FILE *os_open_stream(const char *path);
/* Some file systems report a failed write only here. */
bool os_close(Descriptor file);

/* These transfer all `size` bytes, or fail. The first two may be called from several threads. */
bool os_read(Descriptor file, void *bytes, size_t size, uint64_t offset);
bool os_write(Descriptor file, const void *bytes, size_t size, uint64_t offset);
bool os_append(Descriptor file, const void *bytes, size_t size);

/* Copies inside the kernel. False means only that the caller must read and write instead. */
bool os_copy(Descriptor from, uint64_t from_offset, Descriptor to, uint64_t to_offset, size_t size);

/* Gives a new file its final size. Where space can be claimed, a full disk fails here, early. */
bool os_reserve(Descriptor file, uint64_t size);
/* Waits until a file, or a folder's entries, are on the disk. */
bool os_flush(Descriptor file);
/* The same for one that is not open. */
bool os_flush_path(const char *path);

bool os_set_group(Descriptor file, uint64_t group);
bool os_set_permissions(Descriptor file, Permissions permissions);

/* Windows replaces no file that is read-only, or that any program has open, this one included.
 * True if there is no such file. */
bool os_may_replace(const char *path);
/* Replaces `to` atomically. */
bool os_rename(const char *from, const char *to);
/* Makes a hard link. Fails with EEXIST if the name is taken. */
bool os_link(const char *original, const char *path);
/* Safe in a signal handler. */
bool os_remove(const char *path);
