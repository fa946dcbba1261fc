/* The parser behind json_read(). */
#pragma once

#include "base/arena.h"

#include <cJSON.h>
#include <stdbool.h>

/* Every item of a parsed document is one of these. */
typedef struct JsonItem {
    cJSON value;
    int line;
    const char *key; /* its own, or else that of the nearest item around it; or NULL */
} JsonItem;

typedef struct JsonFault {
    const char *at;
    int line;
    bool is_too_deep;
} JsonFault;

/* The tree lives in the arena. NULL, with *fault set, if the text is not one JSON value. */
const cJSON *json_parse(const char *text, Arena *arena, JsonFault *fault);
