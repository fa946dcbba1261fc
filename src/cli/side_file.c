#include "cli/side_file.h"

#include "base/text.h"
#include "cli/console.h"
#include "files/folder.h"
#include "os/path.h"

#include <errno.h>

bool check_side_file(const char *path, const Model *model, Error *err)
{
    struct stat status;
    if (!path || equals(path, "-") || stat(path, &status) != 0)
        return true;
    EACH (source, model->sources)
        if (is_same_file(&status, &(*source)->status))
            return fail(err, "%s: is a file of the model %s; choose another name", path,
                        model->path);
    Arena arena = {0};
    const char *real = S_ISREG(status.st_mode) ? path_real(&arena, path) : NULL;
    const char *owner = real ? find_owner(&arena, real, NULL) : NULL;
    bool ok = !owner || fail(err, "%s: holds the weights of %s; choose another name", path, owner);
    arena_free(&arena);
    return ok;
}

bool write_side_file(const char *path, Buffer *text, Error *err)
{
    if (equals(path, "-"))
        return print_result(text, err);
    FILE *file = fopen(path, "wb");
    bool ok = file && fwrite(text->bytes, 1, text->size, file) == text->size;
    ok = (!file || fclose(file) == 0) && ok;
    if (!ok)
        error_set(err, "%s: %s", path, strerror(errno));
    buffer_free(text);
    return ok;
}
