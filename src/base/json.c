#include "base/json.h"

#include "base/json_parse.h"
#include "base/text.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { READ_SIZE = 16 << 10, QUOTED_LENGTH = 24 };

/* The file may be a pipe, or have no end. */
static bool read_text(const char *path, Buffer *text, Error *err)
{
    FILE *file = fopen(path, "rbe"); /* e: child processes do not inherit it */
    if (!file)
        return fail(err, "%s: %s", path, strerror(errno));
    while (text->size <= MAX_JSON_SIZE && !feof(file) && !ferror(file)) {
        char block[READ_SIZE];
        size_t size = fread(block, 1, sizeof block, file);
        memcpy(buffer_extend(text, size), block, size);
    }
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (cause)
        return fail(err, "%s: %s", path, strerror(cause));
    if (text->size > MAX_JSON_SIZE)
        return fail(err, "%s: is larger than the limit of 16 MiB", path);
    return strlen(text->bytes) == text->size ||
           fail(err, "%s: is not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
}

static bool parse_text(Json *json, const char *text, Error *err)
{
    JsonFault fault;
    json->root = json_parse(text, &json->arena, &fault);
    if (json->root)
        return true;
    if (fault.is_too_deep)
        return fail(err, "%s:%d: is nested more deeply than the limit of %d levels", json->path,
                    fault.line, CJSON_NESTING_LIMIT);
    return fail(err,
                "%s:%d: is not valid JSON at '%.*s' (comments, trailing commas and single quotes "
                "are not JSON)",
                json->path, fault.line, (int)MIN(strcspn(fault.at, "\r\n"), QUOTED_LENGTH),
                fault.at);
}

bool json_read(Json *json, const char *path, Error *err)
{
    *json = (Json){.path = path};
    Buffer text = {0};
    bool ok = read_text(path, &text, err) && parse_text(json, text.bytes, err);
    buffer_free(&text);
    return ok;
}

void json_free(Json *json)
{
    arena_free(&json->arena);
}

const char *json_locate(const Json *json, const cJSON *item, Arena *arena)
{
    const JsonItem *parsed = (const JsonItem *)item;
    if (!parsed->key)
        return arena_printf(arena, "%s:%d: the document", json->path, parsed->line);
    return arena_printf(arena, "%s:%d: '%s'", json->path, parsed->line, parsed->key);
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

/* With 15 digits if those give the number back but for rounding, else with 17. */
static char *spell_number(Arena *arena, double number)
{
    if (!isfinite(number))
        return arena_printf(arena, "null");
    char *text = arena_printf(arena, "%.*g", DBL_DIG, number);
    double read = strtod(text, NULL);
    if (fabs(read - number) <= fmax(fabs(read), fabs(number)) * DBL_EPSILON)
        return text;
    return arena_printf(arena, "%.*g", DBL_DECIMAL_DIG, number);
}

/* cJSON would call localeconv() for each, which overwrites what other threads got from it. */
static void spell_numbers(Arena *arena, cJSON *item)
{
    if (cJSON_IsNumber(item)) {
        item->valuestring = spell_number(arena, item->valuedouble);
        item->type = (item->type & ~cJSON_Number) | cJSON_Raw | cJSON_IsReference;
    }
    for (cJSON *child = item->child; child; child = child->next)
        spell_numbers(arena, child);
}

void json_print(Buffer *out, cJSON *document)
{
    Arena arena = {0};
    spell_numbers(&arena, json_made(document));
    char *text = cJSON_Print(document);
    if (!text)
        out_of_memory();
    cJSON_Delete(document);
    arena_free(&arena);
    buffer_printf(out, "%s\n", text);
    cJSON_free(text);
}
