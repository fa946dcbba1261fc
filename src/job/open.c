#include "job/open.h"

#include "files/folder.h"
#include "files/write.h"
#include "io/read.h"
#include "model/typing.h"
#include "os/folder.h"
#include "survey/interface.h"

/* Names the model that was meant, when a data file was given in its place. Leaves `err` alone if it
 * has nothing better. */
static void hint_at_model(const char *path, Error *err)
{
    Arena arena = {0};
    const char *owner =
        os_entry_exists(path) && !has_model_name(path) ? find_owner(&arena, path, path) : NULL;
    if (owner)
        error_set(err, "%s: is the data file of %s; name that instead", path, owner);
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
