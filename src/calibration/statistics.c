#include "calibration/statistics.h"

#include "text/json.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum { LARGEST_INDEX = 256 << 20, LARGEST_MOMENTS = 1 << 20, HEXADECIMAL = 16 };

typedef struct Header {
    char magic[8];
    uint64_t version;
    uint64_t index_offset, index_size, index_checksum; /* of the JSON at the file's end */
} Header;

static const char MAGIC[8] = {'R', 'W', 'S', 'T', 'A', 'T', 'S', '\n'};
static const char DAMAGED[] = "is damaged or cut short; save the statistics again";

static size_t triangle_bytes(int64_t size)
{
    return triangle_index(size, 0) * sizeof(float);
}

/* ---- Writing ---- */

Statistics begin_statistics(Source file, uint64_t model_checksum, Arena *arena)
{
    return (Statistics){.arena = arena,
                        .file = file,
                        .end = sizeof(Header),
                        .model_checksum = model_checksum,
                        .by_name = {.arena = arena}};
}

static bool write_at(const Statistics *statistics, const void *bytes, size_t size, uint64_t offset,
                     Error *err)
{
    return os_write(statistics->file.fd, bytes, size, offset) ||
           fail(err, "%s: %s", statistics->file.path, strerror(errno));
}

const Moments *add_moments(Statistics *statistics, float *matrix, int64_t size, Error *err)
{
    for (int64_t row = 1; row < size; row++)
        memmove(matrix + triangle_index(row, 0), matrix + row * size,
                (size_t)(row + 1) * sizeof *matrix);
    size_t bytes = triangle_bytes(size);
    Moments moments = {
        .size = size, .offset = statistics->end, .checksum = XXH3_64bits(matrix, bytes)};
    if (!write_at(statistics, matrix, bytes, moments.offset, err))
        return NULL;
    statistics->end += bytes;
    return arena_copy(statistics->arena, &moments, 1, sizeof moments);
}

WeightStatistics *add_weight_statistics(Statistics *statistics, const char *name,
                                        const Moments *moments)
{
    WeightStatistics *weight = NEW(statistics->arena, WeightStatistics, 1);
    *weight =
        (WeightStatistics){.name = arena_printf(statistics->arena, "%s", name), .moments = moments};
    PUSH(statistics->arena, &statistics->weights, weight);
    *map_name_slot(&statistics->by_name, name) = weight;
    return weight;
}

/* A JSON number has too few bits for one. */
static void add_checksum(cJSON *object, const char *key, uint64_t checksum, Arena *arena)
{
    json_made(cJSON_AddStringToObject(object, key, arena_printf(arena, "%016" PRIx64, checksum)));
}

static cJSON *describe_weight(const WeightStatistics *weight, Arena *arena)
{
    cJSON *item = json_made(cJSON_CreateObject());
    json_made(cJSON_AddStringToObject(item, "name", weight->name));
    json_made(cJSON_AddNumberToObject(item, "sensitivity", weight->sensitivity));
    if (weight->moments) {
        json_made(cJSON_AddNumberToObject(item, "size", (double)weight->moments->size));
        json_made(cJSON_AddNumberToObject(item, "offset", (double)weight->moments->offset));
        add_checksum(item, "checksum", weight->moments->checksum, arena);
    }
    return item;
}

bool finish_statistics(const Statistics *statistics, Error *err)
{
    cJSON *index = json_made(cJSON_CreateObject());
    add_checksum(index, "model", statistics->model_checksum, statistics->arena);
    json_made(cJSON_AddNumberToObject(index, "tokens", (double)statistics->tokens));
    json_made(cJSON_AddBoolToObject(index, "has_sensitivities", statistics->has_sensitivities));
    cJSON *weights = json_made(cJSON_AddArrayToObject(index, "weights"));
    EACH (weight, statistics->weights)
        cJSON_AddItemToArray(weights, describe_weight(*weight, statistics->arena));
    Buffer text = {0};
    json_print(&text, index);
    Header header = {.version = STATISTICS_VERSION,
                     .index_offset = statistics->end,
                     .index_size = text.size,
                     .index_checksum = XXH3_64bits(text.bytes, text.size)};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    bool ok = write_at(statistics, text.bytes, text.size, header.index_offset, err) &&
              write_at(statistics, &header, sizeof header, 0, err);
    buffer_free(&text);
    return ok;
}

/* ---- Reading ---- */

static uint64_t read_checksum(const cJSON *object, const char *key)
{
    const char *text = cJSON_GetStringValue(json_get(object, key));
    return text ? strtoull(text, NULL, HEXADECIMAL) : 0;
}

static bool read_number(const cJSON *object, const char *key, double most, double *number)
{
    *number = cJSON_GetNumberValue(json_get(object, key));
    return *number >= 0 && *number <= most;
}

static bool read_weight(const cJSON *item, Statistics *statistics)
{
    const char *name = cJSON_GetStringValue(json_get(item, "name"));
    double sensitivity, size, offset;
    if (!name || !read_number(item, "sensitivity", INFINITY, &sensitivity))
        return false;
    WeightStatistics *weight = add_weight_statistics(statistics, name, NULL);
    weight->sensitivity = sensitivity;
    if (!json_get(item, "size"))
        return true;
    if (!read_number(item, "size", LARGEST_MOMENTS, &size) ||
        !read_number(item, "offset", (double)statistics->end, &offset))
        return false;
    Moments moments = {.size = (int64_t)size,
                       .offset = (uint64_t)offset,
                       .checksum = read_checksum(item, "checksum")};
    weight->moments = arena_copy(statistics->arena, &moments, 1, sizeof moments);
    return moments.offset + triangle_bytes(moments.size) <= statistics->end;
}

static bool read_index(const char *text, size_t size, Statistics *statistics)
{
    cJSON *index = cJSON_ParseWithLength(text, size);
    double tokens;
    bool ok = read_number(index, "tokens", 0x1p53, &tokens);
    statistics->tokens = ok ? (int64_t)tokens : 0;
    statistics->model_checksum = read_checksum(index, "model");
    statistics->has_sensitivities = cJSON_IsTrue(json_get(index, "has_sensitivities"));
    const cJSON *weights = json_get(index, "weights");
    for (const cJSON *item = weights ? weights->child : NULL; ok && item; item = item->next)
        ok = read_weight(item, statistics);
    cJSON_Delete(index);
    return ok;
}

bool open_statistics(Source file, Arena *arena, Statistics *statistics, Error *err)
{
    *statistics = begin_statistics(file, 0, arena);
    Header header;
    FileStatus status;
    if (!os_status_of_open(file.fd, &status) || !os_read(file.fd, &header, sizeof header, 0) ||
        memcmp(header.magic, MAGIC, sizeof MAGIC) != 0)
        return fail(err, "%s: is not a file that --save-statistics wrote", file.path);
    if (header.version != STATISTICS_VERSION)
        return fail(err, "%s: has version %" PRIu64 ", and this release reads only version %d",
                    file.path, header.version, STATISTICS_VERSION);
    if (header.index_size > MIN(status.size, LARGEST_INDEX) ||
        header.index_offset != status.size - header.index_size)
        return fail(err, "%s: %s", file.path, DAMAGED);
    statistics->end = header.index_offset;
    char *text = NEW(arena, char, header.index_size);
    return source_read(&file, text, header.index_size, header.index_offset, err) &&
           ((XXH3_64bits(text, header.index_size) == header.index_checksum &&
             read_index(text, header.index_size, statistics)) ||
            fail(err, "%s: %s", file.path, DAMAGED));
}

float *read_moments(const Statistics *statistics, const Moments *moments, Error *err)
{
    size_t bytes = triangle_bytes(moments->size);
    float *triangle = reallocate(NULL, bytes, 1);
    if (source_read(&statistics->file, triangle, bytes, moments->offset, err) &&
        (XXH3_64bits(triangle, bytes) == moments->checksum ||
         fail(err, "%s: %s", statistics->file.path, DAMAGED)))
        return triangle;
    free(triangle);
    return NULL;
}
