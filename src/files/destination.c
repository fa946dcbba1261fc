#include "files/destination.h"

#include "base/text.h"
#include "files/folder.h"
#include "os/path.h"

#include <errno.h>

static bool check_name(const char *path, Error *err)
{
    FileStatus status;
    bool exists = os_status(path, &status);
    if (!exists && errno == EINVAL)
        return fail(err, "%s: this system allows no such file name", path);
    if (!exists && errno == ENAMETOOLONG)
        return fail(err, "%s: %s", path, strerror(errno));
    if (!*path_name(path) || (exists && status.kind != REGULAR_FILE))
        return fail(err, "%s: the output must be a regular file, not a folder or a device", path);
    return true;
}

static bool check_folder(Arena *arena, const char *path, Error *err)
{
    const char *folder = path_folder(arena, path);
    FileStatus status;
    if (os_status(folder, &status))
        return status.kind == FOLDER ||
               fail(err, "%s: the output folder '%s' is a file", path, folder);
    if (errno == ENOENT)
        return fail(err, "%s: the output folder '%s' does not exist", path, folder);
    return fail(err, "%s: the output folder '%s' cannot be reached: %s", path, folder,
                strerror(errno));
}

static bool check_names(Arena *arena, const Model *model, const char *path, const char *data_path,
                        Error *err)
{
    const char *input = model->sources.at[0]->path;
    if (!check_name(path, err) || !check_folder(arena, path, err))
        return false;
    if (holds_weights_of(arena, path, model))
        return fail(err, "%s: holds the input's weights; choose another output name", path);
    if (!data_path)
        return true;
    if (!check_name(data_path, err))
        return false;
    if (path_replaces(arena, data_path, input))
        return fail(err, "%s: is the input; choose another output name", data_path);
    if (holds_weights_of(arena, data_path, model) && !path_replaces(arena, path, input))
        return fail(err, "%s: holds the input's weights; choose another output name", data_path);
    return true;
}

static bool check_other_graphs(Arena *arena, const char *path, const char *data_path, Error *err)
{
    const char *written[] = {path, data_path};
    Strings replaced = {0};
    for (size_t i = 0; i < COUNT(written); i++)
        if (written[i] && path_real(arena, written[i]))
            PUSH(arena, &replaced, written[i]);
    Claim claim = find_claim(arena, path_folder(arena, path), replaced, path);
    return !claim.graph || fail(err,
                                "%s: holds the weights of %s; choose another output name, or "
                                "remove that model first",
                                claim.data_file, claim.graph);
}

bool check_destination(const Model *model, const char *path, const char *data_path, Error *err)
{
    Arena arena = {0};
    bool ok = check_names(&arena, model, path, data_path, err) &&
              check_other_graphs(&arena, path, data_path, err);
    arena_free(&arena);
    return ok;
}

bool check_may_replace(const char *path, Error *err)
{
    return !path || os_may_replace(path) ||
           fail(err, "%s: cannot be replaced, as it is read-only or a program has it open", path);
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

bool check_data_files_stayed(const Model *model, Error *err)
{
    EACH (each, model->sources) {
        const Source *source = *each;
        FileStatus now;
        if (!source->is_data_file)
            continue;
        if (!os_status(source->path, &now) || !is_same_file(&now, &source->status))
            return fail(err, "--link-weights: %s was replaced or removed during the run",
                        source->path);
        if (!source_check_unchanged(source, err))
            return false;
    }
    return true;
}
