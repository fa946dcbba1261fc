#include "report/phrases.h"

#include "base/text.h"
#include "text/json.h"

#include <ctype.h>

enum { LABEL_WIDTH = 18 };

void print_row(Buffer *out, const char *label, const char *format, ...)
{
    Arena arena = {0};
    va_list args;
    va_start(args, format);
    buffer_printf(out, "%-*s %s\n", LABEL_WIDTH, label,
                  printable(&arena, arena_vprintf(&arena, format, args)));
    va_end(args);
    arena_free(&arena);
}

const char *format_layers(Arena *arena, const int *layers, size_t count)
{
    Buffer out = {0};
    buffer_printf(&out, "layer%s ", plural(count));
    int step = count > 4 ? layers[1] - layers[0] : 1;
    for (size_t i = 2; i < count; i++)
        step = layers[i] - layers[i - 1] == step ? step : 1;
    if (step > 1)
        buffer_printf(&out, "%d, %d, ..., %d", layers[0], layers[1], layers[count - 1]);
    for (size_t first = 0, last; step <= 1 && first < count; first = last + 1) {
        for (last = first; last + 1 < count && layers[last + 1] == layers[last] + 1;)
            last++;
        buffer_printf(&out, "%s%d", first ? ", " : "", layers[first]);
        if (last > first)
            buffer_printf(&out, "-%d", layers[last]);
    }
    return buffer_finish(&out, arena);
}

const char *as_sentence(Arena *arena, const char *phrase)
{
    char *sentence = arena_printf(arena, "%s.", phrase);
    *sentence = (char)toupper((unsigned char)*sentence);
    return sentence;
}

cJSON *new_document(void)
{
    cJSON *document = json_made(cJSON_CreateObject());
    cJSON_AddNumberToObject(document, "version", JSON_VERSION);
    return document;
}

cJSON *add_item(cJSON *list)
{
    cJSON *item = json_made(cJSON_CreateObject());
    cJSON_AddItemToArray(list, item);
    return item;
}

void add_text(cJSON *parent, const char *key, const char *text)
{
    Arena arena = {0};
    cJSON *item =
        json_made(text ? cJSON_CreateString(printable(&arena, text)) : cJSON_CreateNull());
    if (key)
        cJSON_AddItemToObject(parent, key, item);
    else
        cJSON_AddItemToArray(parent, item);
    arena_free(&arena);
}

void add_texts(cJSON *parent, const char *key, Strings texts)
{
    cJSON *list = cJSON_AddArrayToObject(parent, key);
    EACH (text, texts)
        add_text(list, NULL, *text);
}

void add_pair(cJSON *parent, const char *key, double before, double after)
{
    cJSON *pair = cJSON_AddObjectToObject(parent, key);
    cJSON_AddNumberToObject(pair, "before", before);
    cJSON_AddNumberToObject(pair, "after", after);
}

void print_escaped(Buffer *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            buffer_printf(out, "&#%d;", *text);
        else
            buffer_append(out, text, 1);
    }
}
