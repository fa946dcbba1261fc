#include "files/folder.h"

#include "files/temporary.h"
#include "io/locations.h"
#include "os/folder.h"
#include "os/path.h"

bool has_model_name(const char *path)
{
    return path_has_extension(path, MODEL_EXTENSION);
}

/* The paths of the entries whose names `keep` accepts, sorted. */
static Strings list_folder(Arena *arena, const char *folder, bool (*keep)(const char *name))
{
    Strings names = os_list_folder(arena, folder), paths = {0};
    EACH (name, names)
        if (keep(*name))
            PUSH(arena, &paths, path_join(arena, folder, *name));
    return paths;
}

Strings models_in(Arena *arena, const char *folder)
{
    return list_folder(arena, folder, has_model_name);
}

bool holds_weights_of(Arena *arena, const char *path, const Model *model)
{
    EACH (source, model->sources)
        if ((*source)->is_data_file && path_replaces(arena, path, (*source)->path))
            return true;
    return false;
}

/* Which of the files the graph has weights in, or NULL. A location is relative to the graph's
 * folder and, for a link, to that of the file behind it. */
static const char *file_needed_by(const char *graph, Strings files, Arena *arena)
{
    Strings locations = locations_in(arena, graph);
    const char *real = locations.count ? path_real(arena, graph) : NULL;
    if (!real)
        return NULL;
    const char *folders[] = {path_folder(arena, graph), path_folder(arena, real)};
    EACH (location, locations) {
        for (size_t i = 0; i < COUNT(folders); i++) {
            const char *opened = path_resolve(arena, folders[i], *location);
            EACH (file, files)
                if (path_replaces(arena, *file, opened))
                    return *file;
        }
    }
    return NULL;
}

/* A staged graph names the data file that it is about to bring along. */
static bool is_lasting(const char *name)
{
    return !is_temporary_name(name);
}

static Claim claim_in(Arena *arena, const char *folder, Strings files, const char *except)
{
    Strings paths = list_folder(arena, folder, is_lasting);
    EACH (path, paths) {
        FileStatus status;
        if (!has_model_name(*path) && os_status(*path, &status) && status.is_in_cloud)
            continue;
        Arena scratch = {0};
        const char *file = file_needed_by(*path, files, &scratch);
        arena_free(&scratch);
        if (file && !(except && path_replaces(arena, except, *path)))
            return (Claim){.graph = *path, .data_file = file};
    }
    return (Claim){0};
}

/* The folder and all above it, each once: first as its path spells them, then as they really lie.
 */
static Strings folders_from(Arena *arena, const char *folder)
{
    Strings candidates = {0}, folders = {0};
    Map seen = {.arena = arena};
    PUSH(arena, &candidates, folder);
    for (size_t i = 0; i < candidates.count; i++) {
        const char *spelt = candidates.at[i], *real = path_real(arena, spelt);
        if (!real)
            continue;
        const char *parent = path_folder(arena, spelt);
        if (!equals(parent, spelt))
            PUSH(arena, &candidates, parent);
        void **slot = map_name_slot(&seen, real);
        if (*slot)
            continue;
        *slot = (void *)real;
        PUSH(arena, &folders, spelt);
        PUSH(arena, &candidates, path_folder(arena, real));
    }
    return folders;
}

Claim find_claim(Arena *arena, const char *folder, Strings files, const char *except)
{
    Strings folders = files.count ? folders_from(arena, folder) : (Strings){0};
    EACH (each, folders) {
        Claim claim = claim_in(arena, *each, files, except);
        if (claim.graph)
            return claim;
    }
    return (Claim){0};
}

const char *find_owner(Arena *arena, const char *data_path, const char *except)
{
    Strings files = {.at = &data_path, .count = 1};
    return find_claim(arena, path_folder(arena, data_path), files, except).graph;
}
