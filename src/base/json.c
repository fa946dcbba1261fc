#include "base/json.h"

#include "base/buffer.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static int line_at(const Json *json, const char *at)
{
    int line = 1;
    for (const char *c = json->text; c < at; c++)
        line += *c == '\n';
    return line;
}

static void *allocate(size_t size)
{
    return reallocate(NULL, size, 1);
}

void json_set_up(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){allocate, free});
}

/* The number of lists and objects that are open at `end`. */
static int depth_at(const char *text, const char *end)
{
    int depth = 0;
    for (bool quoted = false; text < end; text++) {
        char c = *text;
        text += quoted && c == '\\';
        quoted ^= c == '"';
        depth += quoted ? 0 : (c == '[' || c == '{') - (c == ']' || c == '}');
    }
    return depth;
}

/* What Python's json module writes though JSON lacks it, and what cJSON is given instead. */
static const struct {
    const char *word, *stand_in;
} python_words[] = {{"Infinity", "1e999"}, {"NaN", "null"}};

/* Frees the text and returns a new one, with the same lines. */
static char *without_python_words(char *text)
{
    Buffer out = {0};
    const char *copied = text;
    bool quoted = false;
    for (const char *at = text; *at; at++) {
        if (*at == '"')
            quoted = !quoted;
        else if (quoted && *at == '\\' && at[1])
            at++;
        for (size_t i = 0; !quoted && i < COUNT(python_words); i++) {
            const char *word = python_words[i].word;
            if (*at == *word && strncmp(at, word, strlen(word)) == 0) {
                buffer_printf(&out, "%.*s%s", (int)(at - copied), copied, python_words[i].stand_in);
                copied = at + strlen(word);
            }
        }
    }
    buffer_append(&out, copied, strlen(copied) + 1);
    free(text);
    return out.bytes;
}

bool json_read(Json *json, const char *path, Error *err)
{
    *json = (Json){.path = path};
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(err, "%s: %s", path, strerror(errno));
    json->text = reallocate(NULL, MAX_JSON_SIZE + 1, 1);
    size_t size = fread(json->text, 1, MAX_JSON_SIZE + 1, file);
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause || size > MAX_JSON_SIZE)
        return fail(err, "%s: %s", path,
                    cause ? strerror(cause) : "is larger than the limit of 16 MiB");
    json->text[size] = '\0';
    if (strlen(json->text) < size)
        return fail(err, "%s: is not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
    json->text = without_python_words(json->text);
    const char *end = json->text;
    json->root = cJSON_ParseWithOpts(json->text, &end, true);
    if (!json->root && depth_at(json->text, end) >= CJSON_NESTING_LIMIT)
        return fail(err, "%s:%d: is nested more deeply than the limit of %d levels", path,
                    line_at(json, end), CJSON_NESTING_LIMIT);
    return json->root || fail(err,
                              "%s:%d: is not valid JSON at '%.*s' (comments, trailing commas and "
                              "single quotes are not JSON)",
                              path, line_at(json, end), (int)MIN(strcspn(end, "\r\n"), 24), end);
}

void json_free(Json *json)
{
    cJSON_Delete(json->root);
    free(json->text);
}

/* cJSON keeps no places. But its items are in the order of the text, where each but the root
 * follows an opening bracket or a comma. This finds an item's number in that order. */
static bool find_item(const cJSON *at, const cJSON *wanted, size_t *number, const char **key)
{
    if (at == wanted)
        return true;
    for (const cJSON *child = at->child; child; child = child->next) {
        ++*number;
        if (find_item(child, wanted, number, key)) {
            *key = *key ? *key : child->string;
            return true;
        }
    }
    return false;
}

static const char *start_of_item(const char *text, size_t number)
{
    for (bool quoted = false; number && *text;) {
        char c = *text++;
        text += quoted && c == '\\';
        quoted ^= c == '"';
        text += quoted ? 0 : strspn(text, " \t\r\n");
        number -= !quoted && strchr("[{,", c) && !strchr("]}", *text);
    }
    return text;
}

const char *json_locate(const Json *json, const cJSON *item, Arena *arena)
{
    size_t number = 0;
    const char *key = NULL;
    find_item(json->root, item, &number, &key);
    return arena_printf(arena, "%s:%d: %s", json->path,
                        line_at(json, start_of_item(json->text, number)),
                        key ? arena_printf(arena, "'%s'", key) : "the document");
}

bool json_fail(const Json *json, const cJSON *item, Error *err, const char *format, ...)
{
    Arena arena = {0};
    va_list args;
    va_start(args, format);
    error_set(err, "%s %s", json_locate(json, item, &arena), arena_vprintf(&arena, format, args));
    va_end(args);
    arena_free(&arena);
    return false;
}

static bool is_listed(const char *key, const char *keys)
{
    for (size_t length; *keys; keys += length + strspn(keys + length, ", ")) {
        length = strcspn(keys, ",");
        if (strlen(key) == length && strncmp(key, keys, length) == 0)
            return true;
    }
    return false;
}

bool json_check_keys(const Json *json, const cJSON *object, const char *keys, Error *err)
{
    if (!cJSON_IsObject(object))
        return json_fail(json, object, err, "must hold an object with the keys %s", keys);
    for (const cJSON *item = object->child; item; item = item->next) {
        if (!is_listed(item->string, keys))
            return json_fail(json, item, err, "is not one of the keys here: %s", keys);
        if (json_get(object, item->string) != item)
            return json_fail(json, item, err, "is given twice");
    }
    return true;
}
