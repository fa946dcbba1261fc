#include "cli/side_file.h"

#include "base/text.h"
#include "cli/console.h"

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
    return true;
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
