#include "job/open.h"

#include "files/folder.h"
#include "files/write.h"
#include "io/read.h"
#include "model/typing.h"
#include "os/folder.h"
#include "survey/interface.h"

/* Names the model that was meant, when a folder or a data file was given in its place. Leaves `err`
 * alone if it has nothing better. */
static void hint_at_model(const char *path, Error *err)
{
    FileStatus status;
    if (!os_status(path, &status))
        return;
    Arena arena = {0};
    if (status.kind == FOLDER) {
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

Model *open_model(const char *path, Error *err)
{
    Descriptor lock = lock_against_commits(path);
    Model *model = read_model(path, err);
    os_unlock_folder(lock);
    if (!model) {
        hint_at_model(path, err);
        return NULL;
    }
    infer_shapes(model);
    find_interface(model);
    return model;
}
