/* Calls a decoder as a generation loop does. */
#include "verify/trial.h"

#include <inttypes.h>
#include <string.h>

enum { FILLER_CHUNK = 256, UNKNOWN_VOCABULARY = 64 };

typedef struct Talk {
    Trial *trial;
    const Conversation *conversation;
    Values inputs;
    Strings names, results;
    Blob *in, *out;
    int64_t batch, past, fresh; /* of the current call */
} Talk;

static bool is_real(const Talk *talk, int64_t row, int64_t slot)
{
    const char *prompt = talk->conversation->rows[row % 2 && talk->conversation->rows[1]];
    return slot < talk->past + talk->fresh &&
           (slot >= (int64_t)strlen(prompt) || prompt[slot] == '1');
}

static int64_t position_of(const Talk *talk, int64_t row, int64_t slot)
{
    int64_t position = slot;
    for (int64_t i = 0; i <= MIN(slot, (int64_t)strlen(talk->conversation->rows[0])); i++)
        position -= !is_real(talk, row, i);
    return MAX(position, 0);
}

/* A large step through the vocabulary, so that a small one is covered. */
static double token_element(const Talk *talk, const Value *input, const Blob *blob, int64_t row,
                            int64_t slot, int64_t column)
{
    int64_t limit = purpose_of(talk->trial, input)->limit;
    if (dtype_is_float(blob->dtype))
        return 2 * seeded(input->name, (row << 48) + (slot << 24) + column) - 1;
    int64_t serial = slot + 61 * row + 17 * (int64_t)strlen(talk->conversation->rows[0]);
    return (double)(serial * 7919 % (limit > 0 ? limit : UNKNOWN_VOCABULARY));
}

static const CachePair *cache_at(const Talk *talk, const Value *value)
{
    EACH (pair, talk->trial->outline->caches)
        if (pair->past == value || pair->present == value)
            return pair;
    return NULL;
}

static bool feed_input(Talk *talk, const Value *input, Blob *blob)
{
    Trial *trial = talk->trial;
    const Declaration *declared = input->as_input;
    PurposeKind kind = purpose_of(trial, input)->kind;
    if (kind == FOR_OTHER)
        return seed_input(trial, input, talk->batch, talk->fresh, blob);
    /* Positions may have a leading axis, one for each kind of position. */
    int first = kind == FOR_POSITIONS ? declared->rank - 2 : 0;
    *blob = (Blob){.dtype = declared->dtype, .rank = declared->rank};
    for (int axis = 0; axis < blob->rank; axis++)
        blob->dims[axis] = declared->dims[axis].size >= 0 ? declared->dims[axis].size : 3;
    blob->dims[first] = talk->batch;
    /* A static cache takes a mask of its own width, except for a prompt with several rows. */
    int64_t mask_width =
        MAX(talk->past + talk->fresh, talk->batch == 1 ? trial->outline->caches.at[0].dims[2] : 0);
    blob->dims[first + 1] =
        kind != FOR_MASK ? talk->fresh : MAX(mask_width, declared->dims[1].size);
    if (!blob_create(trial->runtime, blob, trial->err))
        return false;
    int64_t width = count_elements(blob->rank - first - 2, blob->dims + first + 2),
            slots = blob->dims[first + 1];
    for (int64_t i = 0; i < blob->count; i++) {
        int64_t row = i / width / slots % talk->batch, slot = i / width % slots;
        blob_set(blob, i,
                 kind == FOR_MASK ? is_real(talk, row, slot)
                 : kind == FOR_POSITIONS
                     ? (double)position_of(talk, row, talk->past + slot)
                     : token_element(talk, input, blob, row, talk->past + slot, i % width));
    }
    return true;
}

/* Keeps each real token's results. An output with one token to a row is about the last real one. */
static bool read_output(Talk *talk, const char *name, const Blob *blob)
{
    Trial *trial = talk->trial;
    if (blob->rank < 3 || blob->dims[0] != talk->batch ||
        (blob->dims[1] != talk->fresh && blob->dims[1] != 1) || !blob->count)
        return true;
    int64_t width = blob->count / talk->batch / blob->dims[1];
    for (int64_t row = 0; row < talk->batch; row++) {
        for (int64_t token = talk->fresh - 1; token >= 0; token--) {
            if (!is_real(talk, row, talk->past + token))
                continue;
            const char *key =
                arena_printf(trial->arena, "output '%s', row %" PRId64 ", token %" PRId64, name,
                             row, talk->past + token);
            if (!add_reading(trial, key, blob,
                             (row * blob->dims[1] + token % blob->dims[1]) * width, width))
                return false;
            if (blob->dims[1] == 1)
                break;
        }
    }
    return true;
}

static bool call(Talk *talk, int64_t fresh, bool keeps)
{
    Trial *trial = talk->trial;
    talk->past += talk->fresh;
    talk->fresh = fresh;
    for (size_t i = 0; i < talk->inputs.count; i++) {
        if (cache_at(talk, talk->inputs.at[i]))
            continue;
        blobs_free(trial->runtime, &talk->in[i], 1);
        if (!feed_input(talk, talk->inputs.at[i], &talk->in[i]))
            return false;
    }
    blobs_free(trial->runtime, talk->out, talk->results.count);
    if (!runtime_run(trial->runtime, talk->names, talk->in, talk->results, talk->out, trial->err))
        return false;
    for (size_t i = 0; i < talk->results.count; i++) {
        const CachePair *cache = cache_at(talk, trial->model->graph->outputs.at[i]->use.value);
        if (!cache && keeps && !read_output(talk, talk->results.at[i], &talk->out[i]))
            return false;
        for (size_t j = 0; cache && j < talk->inputs.count; j++) {
            if (talk->inputs.at[j] == cache->past) {
                blobs_free(trial->runtime, &talk->in[j], 1);
                talk->in[j] = talk->out[i];
                talk->out[i] = (Blob){0};
            }
        }
    }
    return true;
}

static bool run_calls(Talk *talk)
{
    const Conversation *conversation = talk->conversation;
    for (size_t i = 0; i < talk->inputs.count; i++) {
        const CachePair *cache = cache_at(talk, talk->inputs.at[i]);
        if (cache)
            talk->in[i] = (Blob){
                .dtype = cache->past->as_input->dtype,
                .rank = 4,
                .dims = {talk->batch, cache->dims[1], MAX(cache->dims[2], 0), cache->dims[3]}};
        if (cache && !blob_create(talk->trial->runtime, &talk->in[i], talk->trial->err))
            return false;
    }
    bool ok = call(talk, (int64_t)strlen(conversation->rows[0]), true);
    for (int64_t left = conversation->filler; ok && left > 0; left -= FILLER_CHUNK)
        ok = call(talk, MIN(left, FILLER_CHUNK), false);
    for (const int64_t *step = conversation->steps; ok && *step; step++)
        ok = call(talk, *step, true);
    return ok;
}

bool converse(Trial *trial, const Conversation *conversation)
{
    Talk talk = {.trial = trial, .conversation = conversation, .results = output_names(trial)};
    talk.batch = trial->calling->batch ? trial->calling->batch : conversation->rows[1] ? 2 : 1;
    talk.names = required_inputs(trial, &talk.inputs);
    talk.in = NEW(trial->arena, Blob, talk.names.count);
    talk.out = NEW(trial->arena, Blob, talk.results.count);
    bool ok = run_calls(&talk);
    blobs_free(trial->runtime, talk.in, talk.names.count);
    blobs_free(trial->runtime, talk.out, talk.results.count);
    return ok;
}
