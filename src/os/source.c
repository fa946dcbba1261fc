#include "os/source.h"

#include <errno.h>
#include <string.h>

bool source_open(Source *source, const char *path, Error *err)
{
    *source = (Source){.path = path, .fd = os_open_to_read(path)};
    if (source->fd == NO_DESCRIPTOR)
        return fail(err, "%s", strerror(errno));
    if (os_status_of_open(source->fd, &source->status) && source->status.kind == REGULAR_FILE)
        return true;
    source_close(source);
    return fail(err, source->status.kind == FOLDER ? "is a folder, not a file"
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
    const FileStatus *then = &source->status;
    FileStatus now;
    if (os_status_of_open(source->fd, &now) && now.size == then->size &&
        now.modified_seconds == then->modified_seconds &&
        now.modified_nanoseconds == then->modified_nanoseconds)
        return true;
    return fail(err, "%s: changed while it was being read", source->path);
}

void source_close(Source *source)
{
    if (source->fd != NO_DESCRIPTOR)
        os_close(source->fd);
    source->fd = NO_DESCRIPTOR;
}
