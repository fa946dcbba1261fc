/* Recursive descent. A function that fails leaves the cursor at the fault. */
#include "base/json_parse.h"

#include "base/buffer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* UTF-16 spells a code point past its range as two surrogates, of ten bits each. */
enum { HIGH_SURROGATE = 0xd800, LOW_SURROGATE = 0xdc00, SURROGATES = 0x400, PAST_UTF16 = 0x10000 };

typedef struct Parser {
    Arena *arena;
    const char *at;
    int line, depth;
    bool is_too_deep;
} Parser;

static void step(Parser *parser)
{
    if (*parser->at++ == '\n')
        parser->line++;
}

static void skip_space(Parser *parser)
{
    while (*parser->at && (unsigned char)*parser->at <= ' ')
        step(parser);
}

static bool take(Parser *parser, const char *token)
{
    skip_space(parser);
    if (strncmp(parser->at, token, strlen(token)) != 0)
        return false;
    parser->at += strlen(token);
    return true;
}

/* \uXXXX. Negative if the cursor is at anything else. */
static int32_t take_utf16(Parser *parser)
{
    char digits[] = "XXXX";
    size_t count = strlen(digits), prefix = strlen("\\u");
    if (strncmp(parser->at, "\\u", prefix) != 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        digits[i] = parser->at[prefix + i];
        if (!digits[i] || !strchr("0123456789abcdefABCDEF", digits[i]))
            return -1;
    }
    parser->at += prefix + count;
    return (int32_t)strtol(digits, NULL, 16);
}

static bool is_surrogate(int32_t unit, int32_t first)
{
    return unit >= first && unit < first + SURROGATES;
}

static bool take_escape(Parser *parser, Buffer *out)
{
    static const char letters[] = "bfnrt\"\\/", meanings[] = "\b\f\n\r\t\"\\/";
    const char *letter = parser->at[1] ? strchr(letters, parser->at[1]) : NULL;
    if (letter) {
        buffer_append(out, &meanings[letter - letters], 1);
        parser->at += 2;
        return true;
    }
    int32_t point = take_utf16(parser);
    if (point < 0 || is_surrogate(point, LOW_SURROGATE))
        return false;
    if (is_surrogate(point, HIGH_SURROGATE)) {
        int32_t low = take_utf16(parser);
        if (!is_surrogate(low, LOW_SURROGATE))
            return false;
        point = PAST_UTF16 + (point - HIGH_SURROGATE) * SURROGATES + (low - LOW_SURROGATE);
    }
    utf8proc_uint8_t bytes[4];
    buffer_append(out, bytes, (size_t)utf8proc_encode_char(point, bytes));
    return true;
}

/* What follows an opening quote. A string without an end is faulty from its start. */
static char *take_string(Parser *parser)
{
    Parser start = *parser;
    Buffer text = {0};
    bool ok = true;
    while (ok && *parser->at && *parser->at != '"') {
        if (*parser->at == '\\') {
            ok = take_escape(parser, &text);
        } else {
            buffer_append(&text, parser->at, 1);
            step(parser);
        }
    }
    char *string = buffer_finish(&text, parser->arena);
    if (ok && take(parser, "\""))
        return string;
    if (ok)
        *parser = start;
    return NULL;
}

static bool take_number(Parser *parser, double *number)
{
    if (take(parser, "Infinity")) {
        *number = INFINITY;
        return true;
    }
    if (take(parser, "-Infinity")) {
        *number = -INFINITY;
        return true;
    }
    /* strtod() knows more spellings than JSON does. */
    const char *at = parser->at;
    size_t length = strspn(at, "-0123456789") ? strspn(at, "+-0123456789.eE") : 0;
    char *digits = arena_printf(parser->arena, "%.*s", (int)length, at), *end;
    *number = strtod(digits, &end);
    parser->at += end - digits;
    return end != digits;
}

static cJSON *take_value(Parser *parser, const char *key);

/* "key": value */
static cJSON *take_member(Parser *parser)
{
    char *key = take(parser, "\"") ? take_string(parser) : NULL;
    cJSON *member = key && take(parser, ":") ? take_value(parser, key) : NULL;
    if (member)
        member->string = key;
    return member;
}

/* What follows an opening bracket or brace. */
static bool take_children(Parser *parser, JsonItem *parent)
{
    bool is_object = parent->value.type == cJSON_Object;
    const char *closing = is_object ? "}" : "]";
    if (parser->depth == CJSON_NESTING_LIMIT) {
        parser->is_too_deep = true;
        return false;
    }
    if (take(parser, closing))
        return true;
    parser->depth++;
    cJSON **link = &parent->value.child;
    do {
        *link = is_object ? take_member(parser) : take_value(parser, parent->key);
        if (!*link)
            return false;
        link = &(*link)->next;
    } while (take(parser, ","));
    parser->depth--;
    return take(parser, closing);
}

static cJSON *take_value(Parser *parser, const char *key)
{
    skip_space(parser);
    JsonItem *item = NEW(parser->arena, JsonItem, 1);
    *item = (JsonItem){.line = parser->line, .key = key};
    cJSON *value = &item->value;
    bool ok = true;
    if (take(parser, "null") || take(parser, "NaN")) {
        value->type = cJSON_NULL;
    } else if (take(parser, "true")) {
        value->type = cJSON_True;
    } else if (take(parser, "false")) {
        value->type = cJSON_False;
    } else if (take(parser, "\"")) {
        value->type = cJSON_String;
        value->valuestring = take_string(parser);
        ok = value->valuestring != NULL;
    } else if (take(parser, "[")) {
        value->type = cJSON_Array;
        ok = take_children(parser, item);
    } else if (take(parser, "{")) {
        value->type = cJSON_Object;
        ok = take_children(parser, item);
    } else {
        value->type = cJSON_Number;
        ok = take_number(parser, &value->valuedouble);
    }
    return ok ? value : NULL;
}

const cJSON *json_parse(const char *text, Arena *arena, JsonFault *fault)
{
    Parser parser = {.arena = arena, .at = text, .line = 1};
    take(&parser, BYTE_ORDER_MARK);
    const cJSON *root = take_value(&parser, NULL);
    if (root)
        skip_space(&parser);
    *fault = (JsonFault){.at = parser.at, .line = parser.line, .is_too_deep = parser.is_too_deep};
    return *parser.at ? NULL : root;
}
