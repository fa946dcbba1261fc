#include "io/folder.h"

#include "base/path.h"
#include "io/read.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool has_model_name(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix && strcasecmp(suffix, ".onnx") == 0;
}

Strings models_in(Arena *arena, const char *folder)
{
    Strings paths = {0};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (has_model_name(name))
            PUSH(arena, &paths, path_join(arena, folder, arena_printf(arena, "%s", name)));
        free(entries[i]);
    }
    free(entries);
    return paths;
}

bool holds_weights_of(Arena *arena, const char *path, const Model *model)
{
    EACH (source, model->sources)
        if ((*source)->is_data_file && path_replaces(arena, path, (*source)->path))
            return true;
    return false;
}

const char *find_owner(Arena *arena, const char *data_path, const char *except)
{
    Strings paths = models_in(arena, path_folder(arena, data_path));
    EACH (path, paths) {
        Model *model = path_replaces(arena, except, *path) ? NULL : read_model(*path, &(Error){""});
        bool owns = model && holds_weights_of(arena, data_path, model);
        model_free(model);
        if (owns)
            return *path;
    }
    return NULL;
}
