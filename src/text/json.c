#include "text/json.h"

#include "base/text.h"
#include "text/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { QUOTED_LENGTH = 24 };

/* The next character, or what follows the string that starts here. */
static const char *skip_char_or_string(const char *at)
{
    if (*at != '"')
        return at + 1;
    for (at++; *at && *at != '"'; at++)
        if (*at == '\\' && at[1])
            at++;
    return *at ? at + 1 : at;
}

/* What Python's json module writes though JSON lacks it, and what cJSON is given instead. */
static const struct {
    const char *word, *stand_in;
} python_words[] = {{.word = "Infinity", .stand_in = "1e999"}, {.word = "NaN", .stand_in = "null"}};

/* A new text on the heap, with the same lines. */
static char *without_python_words(const char *text)
{
    Buffer out = {0};
    const char *copied = text;
    for (const char *at = text; *at; at = skip_char_or_string(at)) {
        for (size_t i = 0; i < COUNT(python_words); i++) {
            const char *word = python_words[i].word;
            if (*at == *word && strncmp(at, word, strlen(word)) == 0) {
                buffer_printf(&out, "%.*s%s", (int)(at - copied), copied, python_words[i].stand_in);
                copied = at + strlen(word);
            }
        }
    }
    buffer_append(&out, copied, strlen(copied) + 1);
    return out.bytes;
}

static int line_at(const Json *json, const char *at)
{
    int line = 1;
    for (const char *c = json->text; c < at; c++)
        if (*c == '\n')
            line++;
    return line;
}

/* The number of lists and objects that are open at `end`. */
static int depth_at(const Json *json, const char *end)
{
    int depth = 0;
    for (const char *at = json->text; at < end; at = skip_char_or_string(at)) {
        if (*at == '[' || *at == '{')
            depth++;
        else if (*at == ']' || *at == '}')
            depth--;
    }
    return depth;
}

static bool parse_text(Json *json, Error *err)
{
    const char *end = json->text;
    errno = 0;
    json->root = cJSON_ParseWithOpts(json->text, &end, true);
    if (json->root)
        return true;
    /* cJSON fails the same way for a sound file that it has no memory for. */
    if (errno == ENOMEM)
        out_of_memory();
    if (depth_at(json, end) >= CJSON_NESTING_LIMIT)
        return fail(err, "%s:%d: is nested more deeply than the limit of %d levels", json->path,
                    line_at(json, end), CJSON_NESTING_LIMIT);
    return fail(err,
                "%s:%d: is not valid JSON at '%.*s' (comments, trailing commas and single quotes "
                "are not JSON)",
                json->path, line_at(json, end), (int)MIN(strcspn(end, "\r\n"), QUOTED_LENGTH), end);
}

bool json_read(Json *json, const char *path, Error *err)
{
    *json = (Json){.path = path};
    Buffer text = {0};
    if (read_text_file(path, &text, err))
        json->text = without_python_words(text.bytes);
    buffer_free(&text);
    return json->text && parse_text(json, err);
}

void json_free(Json *json)
{
    cJSON_Delete(json->root);
    free(json->text);
}

/* cJSON keeps no places. But its items are in the order of the text, where each but the root
 * follows an opening bracket or a comma. This finds an item's number in that order, and its key. */
static bool find_item(const cJSON *at, const cJSON *wanted, size_t *number, const char **key)
{
    if (at == wanted)
        return true;
    for (const cJSON *child = at->child; child; child = child->next) {
        ++*number;
        if (find_item(child, wanted, number, key)) {
            if (!*key)
                *key = child->string;
            return true;
        }
    }
    return false;
}

static const char *start_of_item(const char *text, size_t number)
{
    while (number && *text) {
        bool precedes_item = strchr("[{,", *text) != NULL;
        text = skip_char_or_string(text);
        text += strspn(text, " \t\r\n");
        if (precedes_item && *text != ']' && *text != '}')
            number--;
    }
    return text;
}

const char *json_locate(const Json *json, const cJSON *item, Arena *arena)
{
    size_t number = 0;
    const char *key = NULL;
    find_item(json->root, item, &number, &key);
    int line = line_at(json, start_of_item(json->text, number));
    if (!key)
        return arena_printf(arena, "%s:%d: the document", json->path, line);
    return arena_printf(arena, "%s:%d: '%s'", json->path, line, key);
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
    Arena arena = {0};
    bool found = is_among(split_words(&arena, keys, ", "), key);
    arena_free(&arena);
    return found;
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

void json_print(Buffer *out, cJSON *document)
{
    char *text = cJSON_Print(json_made(document));
    if (!text)
        out_of_memory();
    cJSON_Delete(document);
    buffer_printf(out, "%s\n", text);
    cJSON_free(text);
}
