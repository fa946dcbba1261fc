#include "model/calibrated.h"

#include "io/metadata.h"
#include "text/json.h"

#include <math.h>
#include <string.h>

/* In the record, a weight's name leads to two strings: its input scales and its output scales. */
enum { LETTER_OF_STEP_0 = '#' - LOWEST_STEP };

const float *channel_factors(ChannelScales scales, int power, Arena *arena)
{
    float *factors = scales.steps ? NEW(arena, float, (size_t)scales.count) : NULL;
    for (int64_t i = 0; factors && i < scales.count; i++)
        factors[i] = (float)exp2((double)(power * scales.steps[i]) / STEPS_PER_OCTAVE);
    return factors;
}

static cJSON *spell_scales(ChannelScales scales, Arena *arena)
{
    char *text = NEW(arena, char, (size_t)scales.count + 1);
    for (int64_t i = 0; i < scales.count; i++)
        text[i] = (char)(LETTER_OF_STEP_0 + scales.steps[i]);
    return json_made(cJSON_CreateString(text));
}

static ChannelScales read_scales(const cJSON *item, Arena *arena)
{
    const char *text = cJSON_GetStringValue(item);
    size_t count = text ? strlen(text) : 0;
    int8_t *steps = count ? NEW(arena, int8_t, count) : NULL;
    for (size_t i = 0; i < count; i++)
        steps[i] = (int8_t)MIN(MAX(text[i] - LETTER_OF_STEP_0, LOWEST_STEP), HIGHEST_STEP);
    return (ChannelScales){.steps = steps, .count = (int64_t)count};
}

static cJSON *parse_record(const Model *model)
{
    const char *text = model_metadata(model, CALIBRATED_WEIGHTS_KEY);
    cJSON *record = text ? cJSON_Parse(text) : NULL;
    if (cJSON_IsObject(record))
        return record;
    cJSON_Delete(record);
    return json_made(cJSON_CreateObject());
}

void record_calibrated_weights(Model *model, CalibratedWeights weights)
{
    cJSON *record = parse_record(model);
    EACH (weight, weights) {
        cJSON *pair = json_made(cJSON_AddArrayToObject(record, weight->name));
        cJSON_AddItemToArray(pair, spell_scales(weight->inputs, &model->arena));
        cJSON_AddItemToArray(pair, spell_scales(weight->outputs, &model->arena));
    }
    Buffer text = {0};
    json_print(&text, record);
    set_model_metadata(model, CALIBRATED_WEIGHTS_KEY, buffer_finish(&text, &model->arena));
}

Map read_calibrated_weights(const Model *model, Arena *arena)
{
    Map weights = {.arena = arena};
    cJSON *record = parse_record(model);
    for (const cJSON *item = record->child; item; item = item->next) {
        CalibratedWeight weight = {.name = arena_printf(arena, "%s", item->string),
                                   .inputs = read_scales(cJSON_GetArrayItem(item, 0), arena),
                                   .outputs = read_scales(cJSON_GetArrayItem(item, 1), arena)};
        *map_name_slot(&weights, weight.name) = arena_copy(arena, &weight, 1, sizeof weight);
    }
    cJSON_Delete(record);
    return weights;
}

const CalibratedWeight *calibrated_weight_of(const Map *record, const char *initializer)
{
    Arena arena = {0};
    char *stem = arena_printf(&arena, "%s", initializer);
    const CalibratedWeight *found = NULL;
    for (char *end = strrchr(stem, '_'); end && !found; end = strrchr(stem, '_')) {
        *end = '\0';
        found = map_get_name(record, stem);
    }
    arena_free(&arena);
    return found;
}
