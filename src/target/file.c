#include "target/file.h"

#include "base/text.h"
#include "target/legacy.h"

enum { FORMAT_VERSION = 1, MOST_PROVIDERS = 256 };
/* Any larger limit would not be sure to convert from a JSON number to an integer. */
#define LARGEST_TENSOR_LIMIT 0x1p62

static cJSON *add_row(cJSON *rows, Capability capability)
{
    cJSON *row = cJSON_CreateObject();
    cJSON_AddItemToArray(rows, row);
    cJSON_AddStringToObject(row, "capability", capability_name(capability));
    cJSON_AddArrayToObject(row, "types");
    return row;
}

/* One row for each group of types that share their releases. */
static void add_rows(cJSON *rows, Arena *arena, const Provider *provider, Capability capability)
{
    const Version *since = provider->since[capability], *slow = provider->slow_from[capability];
    Dtypes done = 0;
    for (Dtype first = 0; first < DTYPE_COUNT; first++) {
        if (since[first] == NEVER || has_dtype(done, first))
            continue;
        cJSON *row = add_row(rows, capability), *types = cJSON_GetObjectItem(row, "types");
        for (Dtype dtype = first; dtype < DTYPE_COUNT; dtype++) {
            if (since[dtype] == since[first] && slow[dtype] == slow[first]) {
                cJSON_AddItemToArray(types, cJSON_CreateString(dtype_name(dtype)));
                done |= DTYPE_BIT(dtype);
            }
        }
        cJSON_AddStringToObject(row, "since", format_version(arena, since[first]));
        if (slow[first] != NEVER)
            cJSON_AddStringToObject(row, "slow_from", format_version(arena, slow[first]));
    }
    /* A provider that is read from a file has the usual capabilities unless a row says otherwise.
     */
    if (!done && capability >= FIRST_USUAL_CAPABILITY)
        cJSON_AddStringToObject(add_row(rows, capability), "since",
                                format_version(arena, OLDEST_RUNTIME));
}

cJSON *table_to_json(const Table *table)
{
    cJSON *root = cJSON_CreateObject();
    cJSON_AddNumberToObject(root, "version", FORMAT_VERSION);
    cJSON *list = cJSON_AddArrayToObject(root, "eps");
    EACH (provider, table->providers) {
        cJSON *item = cJSON_CreateObject();
        cJSON_AddItemToArray(list, item);
        cJSON_AddStringToObject(item, "name", (*provider)->name);
        cJSON_AddNumberToObject(item, "max_tensor_bytes", (double)(*provider)->largest_tensor);
        cJSON *rows = cJSON_AddArrayToObject(item, "rows");
        for (Capability capability = 0; capability < CAPABILITY_COUNT; capability++)
            add_rows(rows, table->arena, *provider, capability);
    }
    return root;
}

typedef struct Reader {
    Table *table;
    Table legacy;
    Json json;
    Error *err;
} Reader;

static bool read_capability(Reader *reader, const cJSON *row, Capability *capability)
{
    const cJSON *item = json_get(row, "capability");
    Strings names = {0};
    for (Capability each = 0; each < CAPABILITY_COUNT; each++) {
        if (cJSON_IsString(item) && equals(item->valuestring, capability_name(each))) {
            *capability = each;
            return true;
        }
        PUSH(reader->table->arena, &names, capability_name(each));
    }
    return json_fail(&reader->json, item ? item : row, reader->err, "%s one of: %s",
                     item ? "must be" : "needs a 'capability',",
                     join(reader->table->arena, names, ", "));
}

/* Leaves *version as it is if the item is missing. */
static bool read_version(Reader *reader, const cJSON *item, Version *version)
{
    return !item || (cJSON_IsString(item) && parse_version(item->valuestring, version)) ||
           json_fail(&reader->json, item, reader->err,
                     "must be a version in quotes, such as \"1.30\"");
}

/* The file's first row for a capability discards what was known of it. Later rows add to that. */
static void begin_override(Provider *provider, Capability capability)
{
    if (provider->is_overridden[capability])
        return;
    provider->is_overridden[capability] = true;
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        provider->since[capability][dtype] = NEVER;
        provider->slow_from[capability][dtype] = NEVER;
    }
}

static bool read_row(Reader *reader, const cJSON *row, Provider *provider)
{
    const Json *json = &reader->json;
    const cJSON *types = json_get(row, "types");
    Capability capability = 0;
    Version version = OLDEST_RUNTIME, slow_from = NEVER;
    if (!json_check_keys(json, row, "capability, types, since, slow_from", reader->err) ||
        !read_capability(reader, row, &capability) ||
        !read_version(reader, json_get(row, "since"), &version) ||
        !read_version(reader, json_get(row, "slow_from"), &slow_from))
        return false;
    if (!cJSON_IsArray(types))
        return json_fail(json, types ? types : row, reader->err,
                         "needs 'types', a list such as [\"f16\"]");
    begin_override(provider, capability);
    for (const cJSON *type = types->child; type; type = type->next) {
        Dtype dtype = cJSON_IsString(type) ? dtype_named(type->valuestring) : NO_DTYPE;
        if (!dtype)
            return json_fail(json, type, reader->err,
                             "may hold only element types, such as \"f32\", \"f16\" and \"bf16\"");
        provider->since[capability][dtype] = MIN(provider->since[capability][dtype], version);
        provider->slow_from[capability][dtype] = slow_from;
    }
    return true;
}

/* A stray space or capital would make a new provider, and leave the one that was meant as it is. */
static bool is_provider_name(const char *name)
{
    return *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")];
}

/* The provider of release 0.1 that these rows were saved from, or NULL. Its listings always had a
 * row for `dequantize`; later ones also have one for each usual capability. */
static const Provider *legacy_origin_of(const Reader *reader, const char *name,
                                        const Provider *from_file)
{
    bool is_saved =
        from_file->is_overridden[CAN_DEQUANTIZE] && !from_file->is_overridden[CAN_UNREAD_INPUTS];
    return is_saved ? find_provider(&reader->legacy, name) : NULL;
}

/* Rows that are still as `legacy` had them were not edited by the user, and override nothing. */
static void override_rows(Provider *provider, const Provider *from_file, const Provider *legacy)
{
    for (Capability each = 0; each < CAPABILITY_COUNT; each++) {
        size_t size = sizeof from_file->since[each];
        bool is_unedited = legacy && memcmp(legacy->since[each], from_file->since[each], size) == 0;
        if (!from_file->is_overridden[each] || is_unedited)
            continue;
        memcpy(provider->since[each], from_file->since[each], size);
        memcpy(provider->slow_from[each], from_file->slow_from[each], size);
        provider->is_overridden[each] = true;
    }
}

static bool read_provider(Reader *reader, const cJSON *item)
{
    const Json *json = &reader->json;
    if (!json_check_keys(json, item, "name, max_tensor_bytes, rows", reader->err))
        return false;
    const cJSON *name = json_get(item, "name"), *rows = json_get(item, "rows");
    const cJSON *limit = json_get(item, "max_tensor_bytes");
    if (!cJSON_IsString(name) || !is_provider_name(name->valuestring))
        return json_fail(json, name ? name : item, reader->err,
                         "%s lower-case letters, digits, '-', '_' and '.'",
                         name ? "may have only" : "needs a 'name' of");
    if (rows && !cJSON_IsArray(rows))
        return json_fail(json, rows, reader->err, "must be a list");
    if (limit && !(cJSON_IsNumber(limit) && limit->valuedouble >= 0 &&
                   limit->valuedouble < LARGEST_TENSOR_LIMIT))
        return json_fail(json, limit, reader->err, "must be a number of bytes, or 0 for no limit");
    if (reader->table->providers.count == MOST_PROVIDERS)
        return json_fail(json, item, reader->err, "has more than %d providers", MOST_PROVIDERS);

    Provider *provider = find_or_add_provider(reader->table, name->valuestring);
    if (limit)
        provider->largest_tensor = (uint64_t)limit->valuedouble;
    Provider from_file = {0};
    for (const cJSON *row = rows ? rows->child : NULL; row; row = row->next)
        if (!read_row(reader, row, &from_file))
            return false;
    override_rows(provider, &from_file, legacy_origin_of(reader, provider->name, &from_file));
    return true;
}

static bool read_document(Reader *reader)
{
    const Json *json = &reader->json;
    if (!json_check_keys(json, json->root, "version, eps", reader->err))
        return false;
    const cJSON *version = json_get(json->root, "version"), *list = json_get(json->root, "eps");
    if (version && cJSON_GetNumberValue(version) != FORMAT_VERSION)
        return json_fail(json, version, reader->err, "must be %d", FORMAT_VERSION);
    if (!cJSON_IsArray(list))
        return json_fail(json, list ? list : json->root, reader->err,
                         "needs 'eps', a list as 'rewrite list eps --json' prints it");
    for (const cJSON *item = list->child; item; item = item->next)
        if (!read_provider(reader, item))
            return false;
    return true;
}

bool read_table_file(Table *table, const char *path, Error *err)
{
    Reader reader = {.table = table, .legacy = legacy_table(table->arena), .err = err};
    bool ok = json_read(&reader.json, path, err) && read_document(&reader);
    json_free(&reader.json);
    return ok;
}
