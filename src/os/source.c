#include "os/source.h"

#include "os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool source_open(Source *source, const char *path, Error *err)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    *source = (Source){.path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (source->fd < 0)
        return fail(err, "%s", strerror(errno));
    if (fstat(source->fd, &source->status) == 0 && S_ISREG(source->status.st_mode))
        return true;
    close(source->fd);
    return fail(err, S_ISDIR(source->status.st_mode) ? "is a folder, not a file"
                                                     : "is not a regular file");
}

bool source_read(const Source *source, void *bytes, size_t size, uint64_t offset, Error *err)
{
    if (os_read(source->fd, bytes, size, offset))
        return true;
    return fail(err, "%s: %s", source->path,
                errno == ENODATA ? "became shorter while it was being read" : strerror(errno));
}

bool source_check_unchanged(const Source *source, Error *err)
{
    struct stat now;
    const struct stat *then = &source->status;
    if (fstat(source->fd, &now) == 0 && now.st_size == then->st_size &&
        now.st_mtim.tv_sec == then->st_mtim.tv_sec && now.st_mtim.tv_nsec == then->st_mtim.tv_nsec)
        return true;
    return fail(err, "%s: changed while it was being read", source->path);
}
