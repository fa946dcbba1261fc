#include "verify/samples.h"

#include "base/buffer.h"
#include "base/text.h"
#include "weights/convert.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { FILLER_CHUNK = 256 };

/* ---- Recording ---- */

typedef struct Recorder {
    Conversation conversation;
    Arena *arena;
    Samples *samples;
} Recorder;

/* `runs` ranges of `length` elements, which start `stride` apart. */
typedef struct Span {
    int64_t first, length, runs, stride;
} Span;

static void add_sample(Recorder *recorder, Sample sample, const Blob *blob, Span span)
{
    sample.count = span.length * span.runs;
    sample.is_exact = !dtype_is_float(blob->dtype);
    sample.is_from_later_call =
        recorder->conversation.past >= recorder->conversation.scenario->prompt;
    bool is_narrow = !sample.is_exact && blob->dtype != F64;
    float *floats = is_narrow ? NEW(recorder->arena, float, (size_t)sample.count) : NULL;
    double *others = is_narrow ? NULL : NEW(recorder->arena, double, (size_t)sample.count);
    for (int64_t run = 0; span.length && run < span.runs; run++) {
        int64_t from = span.first + run * span.stride, to = run * span.length;
        if (floats)
            blob_floats(blob, from, span.length, floats + to);
        for (int64_t i = 0; others && i < span.length; i++)
            others[to + i] = blob_get(blob, from + i);
    }
    sample.floats = floats;
    sample.others = others;
    PUSH(recorder->arena, recorder->samples, sample);
}

static const char *whole_key(const Recorder *recorder, const char *name, const Blob *blob)
{
    const Conversation *conversation = &recorder->conversation;
    Buffer key = {0};
    buffer_printf(&key, "output '%s' of shape [", name);
    for (int axis = 0; axis < blob->rank; axis++)
        buffer_printf(&key, "%s%" PRId64, axis ? "," : "", blob->dims[axis]);
    buffer_printf(&key, "]");
    if (conversation->calls > 1)
        buffer_printf(&key, ", call %" PRId64, conversation->calls);
    return buffer_finish(&key, recorder->arena);
}

static Blob first_channels(const Blob *cache, int64_t count, Arena *arena)
{
    Blob narrow = *cache;
    int64_t width = cache->dims[KV_SIZE_AXIS], rows = cache->count / width;
    size_t size = dtype_bits(cache->dtype) / 8;
    narrow.dims[KV_SIZE_AXIS] = count;
    narrow.count = rows * count;
    narrow.data = NEW(arena, char, (size_t)narrow.count *size);
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)narrow.data + (size_t)(row * count) * size,
               (const char *)cache->data + (size_t)(row * width) * size, (size_t)count * size);
    return narrow;
}

/* Of a static KV cache, only the slots that have been written. */
static void record_state(Recorder *recorder, const char *name, const Blob *given,
                         const InputSpec *state)
{
    const Conversation *conversation = &recorder->conversation;
    bool is_kv_cache = state->is_kv_cache && given->rank == KV_RANK;
    Blob whole = is_kv_cache && state->head_size && state->head_size < given->dims[KV_SIZE_AXIS]
                     ? first_channels(given, state->head_size, recorder->arena)
                     : *given;
    const Blob *blob = &whole;
    Blob used = whole;
    Span span = {.length = blob->count, .runs = 1};
    if (is_kv_cache) {
        int64_t *length = &used.dims[KV_LENGTH_AXIS];
        *length = MIN(*length, conversation->past + conversation->new_tokens);
        span = (Span){.length = *length * blob->dims[KV_SIZE_AXIS],
                      .runs = blob->dims[KV_BATCH_AXIS] * blob->dims[KV_HEADS_AXIS],
                      .stride = blob->dims[KV_LENGTH_AXIS] * blob->dims[KV_SIZE_AXIS]};
    }
    Sample sample = {
        .key = whole_key(recorder, name, &used), .output = name, .row = NO_ROW, .is_state = true};
    add_sample(recorder, sample, blob, span);
}

/* An output with one token to a row is about the last real one. */
static void record_tokens(Recorder *recorder, const char *name, const Blob *blob)
{
    const Conversation *conversation = &recorder->conversation;
    int64_t batch = blob->dims[0], columns = blob->dims[1], width = blob->count / batch / columns;
    for (int64_t row = 0; row < batch; row++) {
        for (int64_t token = conversation->new_tokens - 1; token >= 0; token--) {
            int64_t slot = conversation->past + token;
            if (!is_real(conversation, row, slot))
                continue;
            const char *key =
                arena_printf(recorder->arena, "output '%s', row %" PRId64 ", token %" PRId64, name,
                             row, tokens_before_slot(conversation, row, slot));
            add_sample(recorder, (Sample){.key = key, .output = name, .row = row}, blob,
                       (Span){.first = (row * columns + token % columns) * width,
                              .length = width,
                              .runs = 1});
            if (columns == 1)
                break;
        }
    }
}

static bool has_tokens_on_axis_1(const Conversation *conversation, const Blob *blob)
{
    const CallPlan *plan = conversation->callee->plan;
    return plan->tokens && blob->rank >= 3 && blob->count &&
           blob->dims[0] == conversation->scenario->batch &&
           (blob->dims[1] == conversation->new_tokens || (blob->dims[1] == 1 && plan->generates));
}

/* Whether an element of an output of another layout may be a result for padding, which means
 * nothing. Any axis that is as long as the tokens is taken to be theirs. */
static bool may_be_padding(const Conversation *conversation, const Blob *blob, int64_t index)
{
    int64_t batch = conversation->scenario->batch, tokens = conversation->new_tokens;
    int64_t past = conversation->past, stride = blob->count / blob->dims[0], row = index / stride;
    if (blob->dims[0] == batch * tokens && tokens > 1)
        return !is_real(conversation, row / tokens, past + row % tokens);
    for (int axis = 1; axis < blob->rank; axis++) {
        stride /= blob->dims[axis];
        int64_t length = blob->dims[axis], slot = past + tokens - length + index / stride % length;
        /* Without a batch axis in front, it is judged by row 0, which has the padding. */
        if ((length == tokens || length == past + tokens) &&
            !is_real(conversation, blob->dims[0] == batch ? row : 0, slot))
            return true;
    }
    return false;
}

static void record_whole(Recorder *recorder, const char *name, const Blob *blob)
{
    const Conversation *conversation = &recorder->conversation;
    add_sample(recorder,
               (Sample){.key = whole_key(recorder, name, blob), .output = name, .row = NO_ROW},
               blob, (Span){.length = blob->count, .runs = 1});
    Sample *sample = &recorder->samples->at[recorder->samples->count - 1];
    for (int64_t i = 0; blob->rank > 0 && i < blob->count; i++) {
        if (!may_be_padding(conversation, blob, i))
            continue;
        if (sample->floats)
            sample->floats[i] = 0;
        else
            sample->others[i] = 0;
    }
}

static void record_call(Recorder *recorder, bool takes_states)
{
    const Conversation *conversation = &recorder->conversation;
    for (size_t i = 0; i < conversation->output_names.count; i++) {
        const char *name = conversation->output_names.at[i];
        const Blob *blob = &conversation->out[i];
        const InputSpec *state = state_spec(conversation, name);
        if (state && takes_states)
            record_state(recorder, name, blob, state);
        else if (state)
            continue;
        else if (has_tokens_on_axis_1(conversation, blob))
            record_tokens(recorder, name, blob);
        else
            record_whole(recorder, name, blob);
    }
}

typedef enum Keeping { KEEP_NOTHING, KEEP_RESULTS, KEEP_STATES_TOO } Keeping;

/* A model that takes one token a call gets as many calls. */
static bool feed(Recorder *recorder, int64_t tokens, Keeping keeping)
{
    const CallPlan *plan = recorder->conversation.callee->plan;
    int64_t most = keeping == KEEP_NOTHING ? FILLER_CHUNK : tokens;
    if (plan->generates && plan->length == 1)
        most = 1;
    for (int64_t left = tokens; left > 0; left -= most) {
        if (!call_model(&recorder->conversation, MIN(left, most)))
            return false;
        if (keeping != KEEP_NOTHING)
            record_call(recorder, keeping == KEEP_STATES_TOO && left <= most);
    }
    return true;
}

bool record_scenario(const Callee *callee, const Scenario *scenario, Arena *arena, Samples *samples)
{
    *samples = (Samples){0};
    Recorder recorder = {
        .conversation = begin_conversation(callee, scenario), .arena = arena, .samples = samples};
    Keeping keeping = scenario->compares_states ? KEEP_STATES_TOO : KEEP_RESULTS;
    bool ok = feed(&recorder, scenario->prompt, keeping) &&
              feed(&recorder, scenario->filler, KEEP_NOTHING);
    for (int i = 0; ok && i < MOST_STEPS; i++)
        ok = feed(&recorder, scenario->steps[i], keeping);
    end_conversation(&recorder.conversation);
    return ok;
}

/* ---- Comparing ---- */

static double number_at(const Sample *sample, int64_t index)
{
    return sample->floats ? sample->floats[index] : sample->others[index];
}

static double relative_error(const Sample *expected, const Sample *actual)
{
    if (!expected || expected->count != actual->count)
        return INFINITY;
    double difference = 0, size = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        double a = number_at(expected, i), b = number_at(actual, i);
        if (a != b && (expected->is_exact || isnan(a) != isnan(b) || isinf(a) || isinf(b)))
            return INFINITY;
        if (isfinite(a) && !(is_mask_fill(a) && is_mask_fill(b))) {
            difference += (a - b) * (a - b);
            size += a * a;
        }
    }
    double error = difference > 0 ? sqrt(difference / size) : 0;
    return isnan(error) ? INFINITY : error;
}

static bool is_all_nan(const Sample *sample)
{
    for (int64_t i = 0; i < sample->count; i++)
        if (!isnan(number_at(sample, i)))
            return false;
    return true;
}

bool has_numbers(Samples samples)
{
    EACH (sample, samples)
        if (!is_all_nan(sample))
            return true;
    return false;
}

typedef struct Scored {
    const Sample *sample;
    double error;
} Scored;

static int by_group(const Sample *a, const Sample *b)
{
    if (a->row != b->row)
        return a->row < b->row ? -1 : 1;
    if (a->is_from_later_call != b->is_from_later_call)
        return a->is_from_later_call ? 1 : -1;
    return strcmp(a->output, b->output);
}

static int by_group_and_error(const void *a, const void *b)
{
    const Scored *left = a, *right = b;
    int order = by_group(left->sample, right->sample);
    if (order || left->error == right->error)
        return order ? order : strcmp(left->sample->key, right->sample->key);
    return left->error < right->error ? -1 : 1;
}

Finding compare_samples(Samples expected, Samples preferred, Samples actual, Measure measure,
                        Arena *arena)
{
    Arena scratch = {0};
    Map by_key = {.arena = &scratch};
    EACH (sample, expected)
        *map_name_slot(&by_key, sample->key) = sample;
    EACH (sample, preferred)
        *map_name_slot(&by_key, sample->key) = sample;
    Scored *scores = NEW(&scratch, Scored, actual.count);
    size_t count = 0;
    EACH (sample, actual)
        if ((measure.takes_states || !sample->is_state) &&
            !(measure.takes_nan_as_refusal && is_all_nan(sample)))
            scores[count++] =
                (Scored){.sample = sample,
                         .error = relative_error(map_get_name(&by_key, sample->key), sample)};
    qsort(scores, count, sizeof *scores, by_group_and_error);

    Scored worst = {0};
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && by_group(scores[first].sample, scores[end].sample) == 0)
            end++;
        double quantile = isfinite(scores[end - 1].error) ? measure.quantile : 1;
        Scored own = scores[first + (size_t)(quantile * (double)(end - 1 - first))];
        if (own.error > worst.error)
            worst = own;
    }
    Finding finding = {.error = worst.error,
                       .worst = worst.sample ? arena_printf(arena, "%s", worst.sample->key) : NULL};
    arena_free(&scratch);
    return finding;
}
