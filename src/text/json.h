/* JSON: reading the files that people write, and printing ours. cJSON is safe in several threads as
 * long as nobody uses its hooks or its global error pointer. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <cJSON.h>

typedef struct Json {
    const char *path;
    char *text;
    cJSON *root;
} Json;

/* Takes what Python's json module writes though JSON lacks it: Infinity and -Infinity as numbers,
 * and NaN as null. Call json_free() whatever the outcome. */
MUST_CHECK bool json_read(Json *json, const char *path, Error *err);
void json_free(Json *json);

/* "FILE:LINE: 'key'" for an item of the document, or for an item of the list under that key. */
const char *json_locate(const Json *json, const cJSON *item, Arena *arena);
/* Sets a message that starts with the item's location. Always false. */
bool json_fail(const Json *json, const cJSON *item, Error *err, const char *format, ...)
    PRINTF(4, 5);

/* Fails if `object` is not one, or has a key twice or a key that is not in `keys`, which are
 * separated by ", ". */
MUST_CHECK bool json_check_keys(const Json *json, const cJSON *object, const char *keys,
                                Error *err);

static inline const cJSON *json_get(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* The item that a cJSON function made. They give NULL if memory runs out, and ours do not. */
static inline cJSON *json_made(cJSON *item)
{
    if (!item)
        out_of_memory();
    return item;
}

/* Appends a document that cJSON's functions built, and a line break, and deletes the document. */
void json_print(Buffer *out, cJSON *document);
