#include "job/config.h"

#include "os/file.h"
#include "os/path.h"
#include "text/json.h"

#include <math.h>

static const struct {
    const char *file, *section, *key;
} places[] = {
    {.file = "config.json", .key = "max_position_embeddings"},
    {.file = "config.json", .section = "text_config", .key = "max_position_embeddings"},
    {.file = "config.json", .key = "n_positions"},
    {.file = "genai_config.json", .section = "model", .key = "context_length"},
};

/* Leaves *length at 0 if the key is not there, or sets no limit. */
static bool read_length(const char *path, const char *section, const char *key, int64_t *length,
                        Error *err)
{
    Json json;
    bool ok = json_read(&json, path, err);
    const cJSON *item =
        ok ? json_get(section ? json_get(json.root, section) : json.root, key) : NULL;
    if (item && !cJSON_IsNull(item) && !isinf(cJSON_GetNumberValue(item))) {
        double number = cJSON_GetNumberValue(item);
        ok = (number >= 1 && number <= LONGEST_CONTEXT && number == floor(number)) ||
             json_fail(&json, item, err, "must be a whole number from 1 to %d", LONGEST_CONTEXT);
        *length = ok ? (int64_t)number : 0;
    }
    json_free(&json);
    return ok;
}

bool read_context_length(const char *folder, int64_t *length, Error *err)
{
    Arena arena = {0};
    bool ok = true;
    *length = 0;
    for (size_t i = 0; ok && !*length && i < COUNT(places); i++) {
        const char *path = path_join(&arena, folder, places[i].file);
        FileStatus status;
        if (os_status(path, &status))
            ok = read_length(path, places[i].section, places[i].key, length, err);
    }
    if (!*length)
        *length = DEFAULT_CONTEXT;
    arena_free(&arena);
    return ok;
}
