/* Calls a decoder as a generation loop does. */
#include "verify/model_run.h"

#include <inttypes.h>
#include <string.h>

enum {
    FILLER_CHUNK = 256,
    UNKNOWN_VOCABULARY = 64,
    MULTIMODAL_POSITION_KINDS = 3, /* time, height and width */
};

typedef struct Loop {
    ModelRun *run;
    const Generation *generation;
    Values inputs;
    Strings input_names, output_names;
    Blob *in, *out;
    int64_t batch, past, new_tokens; /* of the current call */
} Loop;

static int64_t prompt_length(const Loop *loop)
{
    return (int64_t)strlen(loop->generation->prompt_masks[0]);
}

static bool is_real(const Loop *loop, int64_t row, int64_t slot)
{
    const char *const *masks = loop->generation->prompt_masks;
    const char *prompt = masks[1] ? masks[row % 2] : masks[0];
    return slot < loop->past + loop->new_tokens &&
           (slot >= prompt_length(loop) || prompt[slot] == '1');
}

/* As transformers does it: the real tokens up to the slot, less one. */
static int64_t position_of(const Loop *loop, int64_t row, int64_t slot)
{
    int64_t position = slot;
    for (int64_t i = 0; i <= MIN(slot, prompt_length(loop)); i++)
        if (!is_real(loop, row, i))
            position--;
    return MAX(position, 0);
}

/* An element of a token's embedding, or its id. It depends on the token's place alone, so both
 * models get the same however the calls are cut. */
static double token_element(const Loop *loop, const Value *input, int64_t row, int64_t slot,
                            int64_t column)
{
    if (dtype_is_float(input->as_input->dtype))
        return 2 * seeded(input->name, (row << 48) + (slot << 24) + column) - 1;
    /* Primes, so that rows and scenarios differ, and a small vocabulary is covered. */
    enum { ROW_STEP = 61, SCENARIO_STEP = 17, ID_STEP = 7919 };
    int64_t limit = spec_of(loop->run, input)->limit;
    int64_t serial = slot + ROW_STEP * row + SCENARIO_STEP * prompt_length(loop);
    return (double)(serial * ID_STEP % (limit > 0 ? limit : UNKNOWN_VOCABULARY));
}

/* A static cache takes a mask of its own length, except for a prompt with several rows. */
static int64_t mask_width(const Loop *loop, const Declaration *declared)
{
    int64_t width = MAX(loop->past + loop->new_tokens, declared->dims[1].size);
    return loop->batch == 1 ? MAX(width, loop->run->outline->caches.at[0].length) : width;
}

static bool fill_input(Loop *loop, const Value *input, Blob *blob)
{
    ModelRun *run = loop->run;
    const Declaration *declared = input->as_input;
    InputRole role = spec_of(run, input)->role;
    if (role == OTHER_INPUT)
        return seed_input(run, input, loop->batch, loop->new_tokens, blob);
    /* Positions may have a leading axis, with an entry for each kind of position. */
    int batch_axis = role == POSITIONS_INPUT ? declared->rank - 2 : 0;
    int64_t slots = role == MASK_INPUT ? mask_width(loop, declared) : loop->new_tokens;
    *blob = (Blob){.dtype = declared->dtype, .rank = declared->rank};
    for (int axis = 0; axis < blob->rank; axis++)
        blob->dims[axis] =
            declared->dims[axis].size >= 0 ? declared->dims[axis].size : MULTIMODAL_POSITION_KINDS;
    blob->dims[batch_axis] = loop->batch;
    blob->dims[batch_axis + 1] = slots;
    if (!blob_create(run->runtime, blob, run->err))
        return false;
    int64_t width = count_elements(blob->rank - batch_axis - 2, blob->dims + batch_axis + 2);
    for (int64_t i = 0; i < blob->count; i++) {
        int64_t row = i / width / slots % loop->batch, slot = i / width % slots;
        if (role == MASK_INPUT)
            blob_set(blob, i, is_real(loop, row, slot) ? 1 : 0);
        else if (role == POSITIONS_INPUT)
            blob_set(blob, i, (double)position_of(loop, row, loop->past + slot));
        else
            blob_set(blob, i, token_element(loop, input, row, loop->past + slot, i % width));
    }
    return true;
}

/* Keeps each real token's results. An output with one token to a row is about the last real one. */
static bool sample_output(Loop *loop, const char *name, const Blob *blob)
{
    ModelRun *run = loop->run;
    if (blob->rank < 3 || blob->dims[0] != loop->batch ||
        (blob->dims[1] != loop->new_tokens && blob->dims[1] != 1) || !blob->count)
        return true;
    int64_t width = blob->count / loop->batch / blob->dims[1];
    for (int64_t row = 0; row < loop->batch; row++) {
        for (int64_t token = loop->new_tokens - 1; token >= 0; token--) {
            if (!is_real(loop, row, loop->past + token))
                continue;
            const char *key =
                arena_printf(run->arena, "output '%s', row %" PRId64 ", token %" PRId64, name, row,
                             loop->past + token);
            if (!add_sample(run, key, blob, (row * blob->dims[1] + token % blob->dims[1]) * width,
                            width))
                return false;
            if (blob->dims[1] == 1)
                break;
        }
    }
    return true;
}

/* The state that an input is, if the loop feeds it back. */
static const State *fed_state(const Value *input)
{
    const State *state = state_of(input);
    return state && state->kind != OTHER_CACHE ? state : NULL;
}

/* Each state's output becomes its input, and is no longer among the outputs. */
static void feed_states_back(Loop *loop)
{
    for (size_t i = 0; i < loop->inputs.count; i++) {
        const State *state = fed_state(loop->inputs.at[i]);
        if (!state)
            continue;
        blobs_free(loop->run->runtime, &loop->in[i], 1);
        loop->in[i] = loop->out[state->output->index];
        loop->out[state->output->index] = (Blob){0};
    }
}

static bool call_model(Loop *loop, int64_t new_tokens, bool is_sampled)
{
    ModelRun *run = loop->run;
    loop->past += loop->new_tokens;
    loop->new_tokens = new_tokens;
    for (size_t i = 0; i < loop->inputs.count; i++) {
        if (fed_state(loop->inputs.at[i]))
            continue;
        blobs_free(run->runtime, &loop->in[i], 1);
        if (!fill_input(loop, loop->inputs.at[i], &loop->in[i]))
            return false;
    }
    blobs_free(run->runtime, loop->out, loop->output_names.count);
    if (!runtime_run(run->runtime, loop->input_names, loop->in, loop->output_names, loop->out,
                     run->err))
        return false;
    feed_states_back(loop);
    for (size_t i = 0; is_sampled && i < loop->output_names.count; i++)
        if (!sample_output(loop, loop->output_names.at[i], &loop->out[i]))
            return false;
    return true;
}

/* A growing KV cache starts empty. A static one, and any other state, starts as zeros. */
static Blob first_state(const Loop *loop, const State *state)
{
    const Declaration *declared = state->input->as_input;
    Blob blob = {.dtype = declared->dtype, .rank = declared->rank};
    for (int axis = 0; axis < blob.rank; axis++)
        blob.dims[axis] = MAX(declared->dims[axis].size, 0);
    if (declared->dims[0].size < 0)
        blob.dims[0] = loop->batch;
    EACH (cache, loop->run->outline->caches) {
        if (cache->state == state) {
            blob.dims[KV_HEADS_AXIS] = cache->heads;
            blob.dims[KV_SIZE_AXIS] = cache->head_size;
        }
    }
    return blob;
}

static bool run_calls(Loop *loop)
{
    const Generation *generation = loop->generation;
    for (size_t i = 0; i < loop->inputs.count; i++) {
        const State *state = fed_state(loop->inputs.at[i]);
        if (!state)
            continue;
        loop->in[i] = first_state(loop, state);
        if (!blob_create(loop->run->runtime, &loop->in[i], loop->run->err))
            return false;
    }
    bool ok = call_model(loop, prompt_length(loop), true);
    for (int64_t left = generation->filler; ok && left > 0; left -= FILLER_CHUNK)
        ok = call_model(loop, MIN(left, FILLER_CHUNK), false);
    for (const int64_t *step = generation->steps; ok && *step; step++)
        ok = call_model(loop, *step, true);
    return ok;
}

bool run_generation(ModelRun *run, const Generation *generation)
{
    Loop loop = {.run = run,
                 .generation = generation,
                 .output_names = output_names(run),
                 .batch = run->input_plan->batch};
    if (!loop.batch)
        loop.batch = generation->prompt_masks[1] ? 2 : 1;
    loop.input_names = required_inputs(run, &loop.inputs);
    loop.in = NEW(run->arena, Blob, loop.input_names.count);
    loop.out = NEW(run->arena, Blob, loop.output_names.count);
    bool ok = run_calls(&loop);
    blobs_free(run->runtime, loop.in, loop.input_names.count);
    blobs_free(run->runtime, loop.out, loop.output_names.count);
    return ok;
}
