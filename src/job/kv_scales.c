#include "job/kv_scales.h"

#include "text/json.h"

#include <float.h>

static bool read_list(const Json *json, const char *key, Arena *arena, ScaleList *list, Error *err)
{
    const cJSON *section = json_get(json->root, "scales"), *items = json_get(section, key);
    if (!cJSON_IsArray(items)) {
        const cJSON *holder = section ? section : json->root;
        return json_fail(json, items ? items : holder, err, "needs {\"scales\": {\"%s\": [...]}}",
                         key);
    }
    list->where = json_locate(json, items, arena);
    for (const cJSON *item = items->child; item; item = item->next) {
        double scale = cJSON_GetNumberValue(item);
        if (!(scale >= FLT_MIN && scale <= FLT_MAX))
            return json_fail(json, item, err, "may hold only positive numbers");
        PUSH(arena, &list->scales, scale);
    }
    return true;
}

const KvScales *read_kv_scales(const char *path, Arena *arena, Error *err)
{
    KvScales *scales = NEW(arena, KvScales, 1);
    Json json;
    bool ok = json_read(&json, path, err) &&
              read_list(&json, "k_scales", arena, &scales->keys, err) &&
              read_list(&json, "v_scales", arena, &scales->values, err);
    json_free(&json);
    return ok ? scales : NULL;
}
