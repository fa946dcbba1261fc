#include "os/file.h"

#include "base/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define IS_IN_CLOUD(native) ((native)->st_flags & SF_DATALESS)
#else
#define IS_IN_CLOUD(native) false
#endif

/* macOS refuses a transfer of 2 GiB or more. */
#define PART_OF(size) MIN(size, (size_t)1 << 30)

static FileKind kind_of(mode_t mode)
{
    if (S_ISREG(mode))
        return REGULAR_FILE;
    return S_ISDIR(mode) ? FOLDER : SPECIAL_FILE;
}

static FileStatus portable_status(const struct stat *native)
{
    return (FileStatus){.kind = kind_of(native->st_mode),
                        .size = (uint64_t)native->st_size,
                        .device = (uint64_t)native->st_dev,
                        .number = native->st_ino,
                        .modified_seconds = native->st_mtim.tv_sec,
                        .modified_nanoseconds = native->st_mtim.tv_nsec,
                        .permissions = native->st_mode & (OWNER_BITS | GROUP_BITS | OTHER_BITS),
                        .group = native->st_gid,
                        .is_in_cloud = IS_IN_CLOUD(native)};
}

bool os_status(const char *path, FileStatus *status)
{
    struct stat native;
    if (stat(path, &native) != 0)
        return false;
    *status = portable_status(&native);
    return true;
}

bool os_status_of_entry(const char *path, FileStatus *status)
{
    struct stat native;
    if (lstat(path, &native) != 0)
        return false;
    *status = portable_status(&native);
    return true;
}

bool os_status_of_open(Descriptor file, FileStatus *status)
{
    struct stat native;
    if (fstat(file, &native) != 0)
        return false;
    *status = portable_status(&native);
    return true;
}

Descriptor os_open_to_read(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

Descriptor os_create(const char *path, Permissions permissions)
{
    return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
}

Descriptor os_open_to_overwrite(const char *path)
{
    return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, READ_BITS | WRITE_BITS);
}

FILE *os_open_stream(const char *path)
{
    return fopen(path, "rbe"); /* e: child processes do not inherit it */
}

bool os_close(Descriptor file)
{
    return close(file) == 0;
}

/* Adds one call's progress to *done. False when the transfer cannot go on. */
static bool advance(ssize_t moved, size_t *done)
{
    if (moved > 0)
        *done += (size_t)moved;
    if (moved == 0)
        errno = ENODATA;
    return moved > 0 || errno == EINTR;
}

bool os_read(Descriptor file, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;)
        if (!advance(
                pread(file, (char *)bytes + done, PART_OF(size - done), (off_t)(offset + done)),
                &done))
            return false;
    return true;
}

bool os_write(Descriptor file, const void *bytes, size_t size, uint64_t offset)
{
    const char *start = bytes;
    for (size_t done = 0; done < size;)
        if (!advance(pwrite(file, start + done, PART_OF(size - done), (off_t)(offset + done)),
                     &done))
            return false;
    return true;
}

bool os_append(Descriptor file, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;)
        if (!advance(write(file, (const char *)bytes + done, PART_OF(size - done)), &done))
            return false;
    return true;
}

bool os_copy(Descriptor from, uint64_t from_offset, Descriptor to, uint64_t to_offset, size_t size)
{
#if defined(__linux__) && !defined(PORTABLE)
    off_t in = (off_t)from_offset, out = (off_t)to_offset;
    for (size_t done = 0; done < size;)
        if (!advance(copy_file_range(from, &in, to, &out, size - done, 0), &done))
            return false;
    return true;
#else
    (void)from, (void)from_offset, (void)to, (void)to_offset, (void)size;
    return false;
#endif
}

bool os_reserve(Descriptor file, uint64_t size)
{
#if defined(__linux__) && !defined(PORTABLE)
    if (fallocate(file, 0, 0, (off_t)size) == 0)
        return true;
    if (errno == ENOSPC || errno == EDQUOT)
        return false;
#endif
    return ftruncate(file, (off_t)size) == 0;
}

bool os_flush(Descriptor file)
{
#ifdef F_FULLFSYNC
    /* On macOS, fsync() leaves it in the drive's cache. Not every file system has this. */
    if (fcntl(file, F_FULLFSYNC) == 0)
        return true;
#endif
    return fsync(file) == 0;
}

bool os_flush_path(const char *path)
{
    Descriptor file = os_open_to_read(path);
    if (file == NO_DESCRIPTOR)
        return false;
    bool is_flushed = os_flush(file);
    return os_close(file) && is_flushed;
}

bool os_set_group(Descriptor file, uint64_t group)
{
    const uid_t same_owner = (uid_t)-1;
    return fchown(file, same_owner, (gid_t)group) == 0;
}

bool os_set_permissions(Descriptor file, Permissions permissions)
{
    return fchmod(file, (mode_t)permissions) == 0;
}

bool os_may_replace(const char *path)
{
    (void)path;
    return true;
}

bool os_rename(const char *from, const char *to)
{
    return rename(from, to) == 0;
}

bool os_link(const char *original, const char *path)
{
    return link(original, path) == 0;
}

bool os_remove(const char *path)
{
    return unlink(path) == 0;
}
