#include "io/destination.h"

#include "base/path.h"
#include "base/text.h"
#include "io/read.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

static bool holds_weights_of(Arena *arena, const char *path, const Model *model)
{
    EACH (source, model->sources)
        if ((*source)->is_data_file && path_replaces(arena, path, (*source)->path))
            return true;
    return false;
}

static int is_model_name(const struct dirent *entry)
{
    return fnmatch("*.onnx", entry->d_name, 0) == 0;
}

/* A model beside `path` that has weights in `data_path`, other than the one at `path`. */
static const char *other_owner(Arena *arena, const char *path, const char *data_path)
{
    const char *folder = path_folder(arena, path), *owner = NULL;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_model_name, alphasort);
    for (int i = 0; i < count; i++) {
        const char *other = path_join(arena, folder, arena_printf(arena, "%s", entries[i]->d_name));
        Model *model =
            owner || path_replaces(arena, path, other) ? NULL : read_model(other, &(Error){""});
        if (model && holds_weights_of(arena, data_path, model))
            owner = other;
        model_free(model);
        free(entries[i]);
    }
    free(entries);
    return owner;
}

static bool check_name(const char *path, Error *err)
{
    struct stat status;
    if (!*path_name(path) || (stat(path, &status) == 0 && !S_ISREG(status.st_mode)))
        return fail(err, "%s: the output must be a regular file, not a folder or a device", path);
    return true;
}

static bool check_names(Arena *arena, const Model *model, const char *path, const char *data_path,
                        Error *err)
{
    const char *folder = path_folder(arena, path);
    if (!check_name(path, err))
        return false;
    if (!path_real(arena, folder))
        return fail(err, "%s: the output folder '%s' %s", path, folder,
                    errno == ENOENT ? "does not exist" : "cannot be reached");
    if (holds_weights_of(arena, path, model))
        return fail(err, "%s: holds the input's weights; choose another output name", path);
    if (!data_path)
        return true;
    if (!check_name(data_path, err))
        return false;
    if (path_replaces(arena, data_path, model->path))
        return fail(err, "%s: is the input; choose another output name", data_path);
    if (holds_weights_of(arena, data_path, model) && !path_replaces(arena, path, model->path))
        return fail(err, "%s: holds the input's weights; choose another output name", data_path);
    const char *owner = path_real(arena, data_path) ? other_owner(arena, path, data_path) : NULL;
    return !owner || fail(err,
                          "%s: holds the weights of %s; choose another output name, or remove "
                          "that model first",
                          data_path, owner);
}

bool check_destination(const Model *model, const char *path, const char *data_path, Error *err)
{
    Arena arena = {0};
    bool ok = check_names(&arena, model, path, data_path, err);
    arena_free(&arena);
    return ok;
}

bool locate_data_files(const Model *model, const char *path, Map *links, Error *err)
{
    Arena *arena = links->arena;
    const char *folder = path_real(arena, path_folder(arena, path));
    EACH (source, model->sources) {
        if (!(*source)->is_data_file)
            continue;
        const char *real = path_real(arena, (*source)->path);
        const char *location = real ? path_under(real, folder) : NULL;
        if (!location)
            return fail(err,
                        "--link-weights: %s does not lie under the folder of %s, so runtimes "
                        "would refuse to load it",
                        real ? real : (*source)->path, path);
        *map_slot(links, source, sizeof(const Source *)) = (void *)location;
    }
    return true;
}
