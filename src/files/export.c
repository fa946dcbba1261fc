#include "files/export.h"

#include "base/glob.h"
#include "base/text.h"
#include "files/folder.h"
#include "files/manifest.h"
#include "os/folder.h"
#include "os/path.h"

enum { DEEPEST_MODEL = 3 };

bool is_folder(const char *path)
{
    FileStatus status;
    return os_status(path, &status) && status.kind == FOLDER;
}

static bool is_part_of_export(Arena *arena, const char *path)
{
    return *path_name(path) != '.' && is_folder(path) &&
           !os_entry_exists(path_join(arena, path, MANIFEST));
}

static void add_models(Arena *arena, const char *root, const char *under, int depth,
                       Strings *models)
{
    Strings names = os_list_folder(arena, path_join(arena, root, under));
    EACH (each, names) {
        const char *name = path_join(arena, under, *each), *path = path_join(arena, root, name);
        if (**each != '.' && has_model_name(name) && !is_folder(path))
            PUSH(arena, models, name);
        else if (depth < DEEPEST_MODEL && is_part_of_export(arena, path))
            add_models(arena, root, name, depth + 1, models);
    }
}

Strings find_models(Arena *arena, const char *folder)
{
    Strings models = {0};
    add_models(arena, folder, ".", 0, &models);
    return models;
}

/* A checkpoint's weights, and the index of their shards, are not. */
static bool is_companion(const char *name)
{
    static const char *const globs[] = {
        "*.json",  "*.jinja", "*.txt", "*.model", "*.model.v[0-9]*", "*.tiktoken", "*.spm",
        "*.codes", "*.py",    "*.md",  "*.yaml",  "LICENSE*",        "NOTICE*"};
    for (size_t i = 0; i < COUNT(globs); i++)
        if (glob_matches(globs[i], name))
            return *name != '.' && !glob_matches("*.index.json", name);
    return false;
}

const char *companion_named(Companions companions, const char *name)
{
    EACH (companion, companions)
        if (equals(companion->name, name))
            return companion->path;
    return NULL;
}

/* A link to nothing counts, so that reading it fails. A module of sentence-transformers, such as
 * 2_Dense, runs outside the model and keeps its weights. */
static void add_companions(Arena *arena, const char *root, const char *under, Companions *found)
{
    Strings names = os_list_folder(arena, path_join(arena, root, under));
    EACH (each, names) {
        const char *name = path_join(arena, under, *each), *path = path_join(arena, root, name);
        bool is_module = glob_matches("[0-9]*_*", under) &&
                         (glob_matches("*.safetensors", *each) || glob_matches("*.bin", *each));
        if ((is_companion(*each) || is_module) && !is_folder(path) &&
            !companion_named(*found, name))
            PUSH(arena, found, (Companion){.name = name, .path = path});
    }
}

static bool has_file(Arena *arena, const char *folder, const char *name)
{
    return os_entry_exists(path_join(arena, folder, name));
}

static bool has_configuration(Arena *arena, const char *folder)
{
    return has_file(arena, folder, "config.json") || has_file(arena, folder, GENAI_CONFIG);
}

static void add_folder(Arena *arena, const char *folder, Companions *found)
{
    add_companions(arena, folder, ".", found);
    Strings names = os_list_folder(arena, folder);
    EACH (name, names) {
        const char *path = path_join(arena, folder, *name);
        if (is_part_of_export(arena, path) && !find_models(arena, path).count)
            add_companions(arena, folder, *name, found);
    }
}

/* Any project may have a config.json, so the name of the folder or a tokenizer must agree. */
static bool is_configured_above(Arena *arena, const char *folder, const char *above)
{
    const char *real = path_real(arena, folder);
    return !has_configuration(arena, folder) && has_file(arena, above, "config.json") &&
           !models_in(arena, above).count &&
           ((real && glob_matches("onnx*", path_name(real))) ||
            has_file(arena, above, "tokenizer_config.json"));
}

Companions find_companions(Arena *arena, const char *folder, Strings chosen)
{
    Companions found = {0};
    add_folder(arena, folder, &found);
    EACH (model, chosen)
        add_companions(arena, folder, path_folder(arena, *model), &found);
    const char *above = path_join(arena, folder, "..");
    if (is_configured_above(arena, folder, above))
        add_folder(arena, above, &found);
    return found;
}

const char *find_export(Arena *arena, const char *folder, Strings *chosen)
{
    const char *under = path_folder(arena, chosen->at[0]), *inner = path_join(arena, folder, under);
    EACH (model, *chosen)
        if (!equals(path_folder(arena, *model), under))
            return folder;
    bool is_whole = has_file(arena, inner, GENAI_CONFIG) ||
                    (has_configuration(arena, inner) && !has_configuration(arena, folder));
    if (equals(under, ".") || !is_whole)
        return folder;
    EACH (model, *chosen)
        *model = path_name(*model);
    return inner;
}
