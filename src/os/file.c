#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

/* Adds one call's progress to *done. False when the transfer cannot go on. */
static bool advance(ssize_t moved, size_t *done)
{
    if (moved > 0)
        *done += (size_t)moved;
    if (moved == 0)
        errno = ENODATA;
    return moved > 0 || errno == EINTR;
}

bool os_read(int fd, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;)
        if (!advance(pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done)), &done))
            return false;
    return true;
}

bool os_write(int fd, const void *bytes, size_t size, uint64_t offset)
{
    const char *start = bytes;
    for (size_t done = 0; done < size;)
        if (!advance(pwrite(fd, start + done, size - done, (off_t)(offset + done)), &done))
            return false;
    return true;
}

#if defined(__linux__) && !defined(PORTABLE)

bool os_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size)
{
    off_t in = (off_t)from_offset, out = (off_t)to_offset;
    for (size_t done = 0; done < size;)
        if (!advance(copy_file_range(from, &in, to, &out, size - done, 0), &done))
            return false;
    return true;
}

bool os_reserve(int fd, uint64_t size)
{
    if (fallocate(fd, 0, 0, (off_t)size) == 0)
        return true;
    return errno != ENOSPC && errno != EDQUOT && ftruncate(fd, (off_t)size) == 0;
}

void os_prefer_large_pages(void *block, size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)block % page;
    if (size > skipped)
        madvise((char *)block + skipped, size - skipped, MADV_HUGEPAGE);
}

int os_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

#else

bool os_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t size)
{
    (void)from, (void)from_offset, (void)to, (void)to_offset, (void)size;
    return false;
}

bool os_reserve(int fd, uint64_t size)
{
    return ftruncate(fd, (off_t)size) == 0;
}

void os_prefer_large_pages(void *block, size_t size)
{
    (void)block, (void)size;
}

int os_processors(void)
{
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
}

#endif
