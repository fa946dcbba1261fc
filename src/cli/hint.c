#include "cli/hint.h"

#include "files/folder.h"

void hint_at_model(const char *path, Error *err)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return;
    Arena arena = {0};
    if (S_ISDIR(status.st_mode)) {
        Strings models = models_in(&arena, path);
        if (models.count)
            error_set(err, "%s: is a folder; name a model in it, such as %s", path, models.at[0]);
        else
            error_set(err, "%s: is a folder, and has no .onnx file in it", path);
    } else if (!has_model_name(path)) {
        const char *owner = find_owner(&arena, path, path);
        if (owner)
            error_set(err, "%s: is the data file of %s; name that instead", path, owner);
    }
    arena_free(&arena);
}
