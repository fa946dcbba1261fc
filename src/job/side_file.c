#include "job/side_file.h"

#include "base/text.h"
#include "files/folder.h"
#include "os/path.h"
#include "report/html.h"

#include <errno.h>

bool check_side_file(const char *path, const Model *model, Error *err)
{
    FileStatus status;
    if (equals(path, "-") || !os_status(path, &status))
        return true;
    EACH (source, model->sources)
        if (is_same_file(&status, &(*source)->status))
            return fail(err, "%s: is a file of the model %s; choose another name", path,
                        model->path);
    Arena arena = {0};
    const char *real = status.kind == REGULAR_FILE ? path_real(&arena, path) : NULL;
    const char *owner = real ? find_owner(&arena, real, NULL) : NULL;
    bool ok = !owner || fail(err, "%s: holds the weights of %s; choose another name", path, owner);
    arena_free(&arena);
    return ok;
}

bool write_side_file(const char *path, const Buffer *text, Error *err)
{
    Descriptor file = os_open_to_overwrite(path);
    if (file == NO_DESCRIPTOR)
        return fail(err, "%s: %s", path, strerror(errno));
    int cause = os_append(file, text->bytes, text->size) ? 0 : errno;
    if (!os_close(file) && !cause)
        cause = errno;
    return !cause || fail(err, "%s: %s", path, strerror(cause));
}

bool write_page(const char *path, const Diff *diff, const Ledger *ledger, Error *err)
{
    Buffer page = {0};
    print_page(&page, diff, ledger);
    bool ok = write_side_file(path, &page, err);
    buffer_free(&page);
    return ok;
}
