#include "verify/conversation.h"

#include "base/text.h"

#include <math.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    UNKNOWN_VOCABULARY = 64,
    MULTIMODAL_POSITION_KINDS = 3, /* time, height and width */
};

double seeded(const char *name, int seed, int64_t index)
{
    enum { SEED_SHIFT = 58, SPARE_BITS = 64 - 53 };
    uint64_t key = (uint64_t)index ^ (uint64_t)seed << SEED_SHIFT;
    return (double)(XXH3_64bits_withSeed(name, strlen(name), key) >> SPARE_BITS) * 0x1p-53;
}

/* In [-1, 1), and on a grid that every float type holds exactly. */
static double seeded_float(const Conversation *conversation, const char *name, int64_t index)
{
    const double steps = 128;
    return floor(2 * steps * seeded(name, conversation->callee->seed, index)) / steps - 1;
}

static const Tensor *given_array(const Conversation *conversation, const char *name)
{
    const GivenCall *given = conversation->scenario->given;
    const Map *overrides = conversation->callee->overrides;
    if (overrides && map_get_name(overrides, name))
        return map_get_name(overrides, name);
    return given ? map_get_name(&given->arrays, name) : NULL;
}

static const InputSpec *spec_for(const Conversation *conversation, const Value *input)
{
    return spec_of(conversation->callee->plan, input->name);
}

static const Tensor *given_mask(const Conversation *conversation)
{
    if (conversation->scenario->given)
        EACH (value, conversation->inputs)
            if (spec_for(conversation, *value)->role == MASK_INPUT)
                return given_array(conversation, (*value)->name);
    return NULL;
}

bool is_real(const Conversation *conversation, int64_t row, int64_t slot)
{
    const Scenario *scenario = conversation->scenario;
    const Tensor *mask = given_mask(conversation);
    if (mask && row < mask->dims[0] && slot < mask->dims[1])
        return element_of(mask, row * mask->dims[1] + slot) != 0;
    bool is_padding =
        slot < scenario->left_padding ||
        (slot < scenario->prompt && slot >= scenario->prompt - scenario->right_padding);
    return slot < conversation->past + conversation->new_tokens && !(row % 2 == 0 && is_padding);
}

int64_t tokens_before_slot(const Conversation *conversation, int64_t row, int64_t slot)
{
    const Scenario *scenario = conversation->scenario;
    int64_t count = slot;
    for (int64_t i = 0; i < (scenario->given ? slot : MIN(slot, scenario->prompt)); i++)
        if (!is_real(conversation, row, i))
            count--;
    return count;
}

/* ---- Sizes ---- */

static int64_t known_size(Conversation *conversation, const Value *input, int axis)
{
    const GivenCall *given = conversation->scenario->given;
    const char *key = axis_key(input, axis, &conversation->arena);
    int64_t size = given ? size_in(&given->sizes, key) : 0;
    return size ? size : size_in(&conversation->callee->plan->sizes, key);
}

/* A static cache takes a mask of its own length, except from a batch of prompts. */
static int64_t mask_width(const Conversation *conversation)
{
    int64_t width = conversation->past + conversation->new_tokens;
    if (conversation->scenario->batch == 1)
        EACH (value, conversation->inputs)
            if (spec_for(conversation, *value)->is_kv_cache && (*value)->as_input->rank == KV_RANK)
                width = MAX(width, (*value)->as_input->dims[KV_LENGTH_AXIS].size);
    return width;
}

static int64_t other_size(Conversation *conversation, const Value *input, int axis)
{
    int64_t known = known_size(conversation, input, axis);
    switch (spec_for(conversation, input)->axes[axis]) {
    case BATCH_AXIS: return known ? known : conversation->scenario->batch;
    case NEW_AXIS: return conversation->new_tokens;
    case PAST_AXIS: return conversation->past;
    case TOTAL_AXIS: return conversation->past + conversation->new_tokens;
    default: return known ? known : conversation->scenario->free_length;
    }
}

/* A state that grows starts empty. Any other starts as zeros. */
static int64_t state_size(Conversation *conversation, const Value *input, int axis)
{
    const InputSpec *spec = spec_for(conversation, input);
    if (axis == 0)
        return conversation->scenario->batch;
    if (spec->is_kv_cache && axis == KV_LENGTH_AXIS)
        return conversation->past;
    return spec->sizes[axis] > 0 ? spec->sizes[axis] : known_size(conversation, input, axis);
}

static int64_t dynamic_size(Conversation *conversation, const Value *input, int axis)
{
    int64_t batch = conversation->scenario->batch;
    int last = input->as_input->rank - 1;
    switch (spec_for(conversation, input)->role) {
    case STATE_INPUT: return state_size(conversation, input, axis);
    case BRANCH_INPUT: return 1;
    case MASK_INPUT: return axis == 0 ? batch : mask_width(conversation);
    case POSITIONS_INPUT:
        if (axis == last)
            return conversation->new_tokens;
        return axis == last - 1 ? batch : MULTIMODAL_POSITION_KINDS;
    case TOKENS_INPUT:
        if (axis > 1)
            return other_size(conversation, input, axis);
        return axis == 0 ? batch : conversation->new_tokens;
    default: return other_size(conversation, input, axis);
    }
}

/* ---- Elements ---- */

/* A token's id, or an element of its embedding. It depends on the row and on the real tokens before
 * it, so it is the same however the calls are cut or padded. */
static double token_element(const Conversation *conversation, const Value *input, const Blob *blob,
                            int64_t index)
{
    /* Primes, so that rows and seeds differ, and a small vocabulary is covered. */
    enum { ROW_STEP = 61, SEED_STEP = 17, ID_STEP = 7919, ROW_SHIFT = 48, TOKEN_SHIFT = 24 };
    int64_t width = count_elements(blob->rank - 2, blob->dims + 2), slots = blob->dims[1];
    int64_t row = index / width / slots, slot = conversation->past + index / width % slots;
    if (conversation->ids)
        return (double)conversation->ids[row * conversation->ids_per_row + slot];
    int64_t token = tokens_before_slot(conversation, row, slot);
    if (!is_real(conversation, row, slot))
        token = ROW_STEP - slot % ROW_STEP;
    if (dtype_is_float(blob->dtype))
        return seeded_float(conversation, input->name,
                            (row << ROW_SHIFT) + (token << TOKEN_SHIFT) + index % width);
    int64_t limit = spec_for(conversation, input)->limit;
    int64_t serial = 1 + token + ROW_STEP * row + (int64_t)SEED_STEP * conversation->callee->seed;
    return (double)(serial * ID_STEP % (limit > 0 ? limit : UNKNOWN_VOCABULARY));
}

/* As transformers does it: the real tokens up to the slot, less one. A vector of positions is for
 * all rows, and so counts slots. */
static double position_element(const Conversation *conversation, const Blob *blob, int64_t index)
{
    int64_t slots = blob->dims[blob->rank - 1], slot = conversation->past + index % slots;
    if (blob->rank == 1)
        return (double)slot;
    int64_t row = index / slots % blob->dims[blob->rank - 2];
    return (double)MAX(tokens_before_slot(conversation, row, slot + 1) - 1, 0);
}

static bool source_is_real(const Conversation *conversation, const Blob *blob, int64_t index)
{
    int64_t row = index / blob->dims[1], slot = index % blob->dims[1];
    return !conversation->scenario->pads_source || row % 2 == 1 || 2 * slot < blob->dims[1];
}

/* Indices stay within their table. Other integers are masks, lengths or counts, for which 1 is
 * safe. A short vector of floats is a setting, so it stays near 1. */
static double other_element(const Conversation *conversation, const Value *input, const Blob *blob,
                            int64_t index)
{
    enum { LONGEST_SETTING = 4 };
    int64_t limit = spec_for(conversation, input)->limit;
    if (!dtype_is_float(blob->dtype))
        return limit > 0 ? seeded(input->name, conversation->callee->seed, index) * (double)limit
                         : 1;
    double number = seeded_float(conversation, input->name, index);
    bool is_setting = blob->rank <= 1 && blob->count <= LONGEST_SETTING;
    return is_setting ? 1 + round(64 * number) / 128 : number;
}

static double element(const Conversation *conversation, const Value *input, InputRole role,
                      const Blob *blob, int64_t index)
{
    switch (role) {
    case TOKENS_INPUT: return token_element(conversation, input, blob, index);
    case POSITIONS_INPUT: return position_element(conversation, blob, index);
    case MASK_INPUT:
        return is_real(conversation, index / blob->dims[1], index % blob->dims[1]) ? 1 : 0;
    case SOURCE_MASK_INPUT: return source_is_real(conversation, blob, index) ? 1 : 0;
    case BRANCH_INPUT:
        if (conversation->callee->plan->generates)
            return conversation->past > 0 ? 1 : 0;
        return conversation->scenario->takes_else_branch ? 0 : 1;
    default: return other_element(conversation, input, blob, index);
    }
}

static bool copy_array(const Callee *callee, const Tensor *array, Blob *blob)
{
    blob->rank = array->rank;
    for (int axis = 0; axis < array->rank; axis++)
        blob->dims[axis] = array->dims[axis];
    if (!blob_create(callee->runtime, blob, callee->err))
        return false;
    if (array->dtype == blob->dtype && array->size)
        memcpy(blob->data, array->bytes, array->size);
    for (int64_t i = 0; array->dtype != blob->dtype && i < blob->count; i++)
        blob_set(blob, i, element_of(array, i));
    return true;
}

/* A role's rules hold only for the rank that it was found with. */
static bool suits_role(const Declaration *declared, InputRole role)
{
    if (role == MASK_INPUT || role == SOURCE_MASK_INPUT)
        return declared->rank == 2;
    return declared->rank >= (role == TOKENS_INPUT ? 2 : 1) || role == OTHER_INPUT ||
           role == BRANCH_INPUT;
}

static bool make_input(Conversation *conversation, const Value *input, Blob *blob)
{
    const Callee *callee = conversation->callee;
    const Declaration *declared = input->as_input;
    const Tensor *array = given_array(conversation, input->name);
    InputRole role = spec_for(conversation, input)->role;
    *blob = (Blob){.dtype = declared->dtype, .rank = declared->rank};
    if (!dtype_is_number(declared->dtype))
        return fail(callee->err, "input '%s' is not a tensor of numbers", input->name);
    if (array)
        return copy_array(callee, array, blob);
    if (declared->rank == UNKNOWN_RANK || declared->rank > MAX_RANK || !suits_role(declared, role))
        return fail(callee->err,
                    "the rank of input '%s' is not declared, or not that of the other "
                    "model's; give it with --inputs",
                    input->name);
    for (int axis = 0; axis < blob->rank; axis++)
        blob->dims[axis] = declared->dims[axis].size >= 0 ? declared->dims[axis].size
                                                          : dynamic_size(conversation, input, axis);
    if (!blob_create(callee->runtime, blob, callee->err))
        return false;
    for (int64_t i = 0; role != STATE_INPUT && i < blob->count; i++)
        blob_set(blob, i, element(conversation, input, role, blob, i));
    return true;
}

/* ---- Calls ---- */

Conversation begin_conversation(const Callee *callee, const Scenario *scenario)
{
    Conversation conversation = {
        .callee = callee, .scenario = scenario, .past = scenario->past, .ids = scenario->ids};
    Arena *arena = &conversation.arena;
    EACH (value, callee->graph->inputs) {
        if (!(*value)->tensor || given_array(&conversation, (*value)->name)) {
            PUSH(arena, &conversation.inputs, *value);
            PUSH(arena, &conversation.input_names, (*value)->name);
        }
    }
    Map listed = {.arena = arena};
    EACH (out, callee->graph->outputs) {
        const char *name = (*out)->use.value->name;
        void **slot = map_name_slot(&listed, name);
        if (!*slot &&
            (dtype_is_number((*out)->declared->dtype) ||
             (!(*out)->declared->dtype && dtype_is_number((*out)->use.value->type.dtype))))
            PUSH(arena, &conversation.output_names, name);
        *slot = *out;
    }
    conversation.in = NEW(arena, Blob, conversation.inputs.count);
    conversation.out = NEW(arena, Blob, conversation.output_names.count);
    return conversation;
}

static Blob *find_output(const Conversation *conversation, const char *name)
{
    for (size_t i = 0; name && i < conversation->output_names.count; i++)
        if (equals(conversation->output_names.at[i], name))
            return &conversation->out[i];
    return NULL;
}

const Blob *output_blob(const Conversation *conversation, const char *name)
{
    return find_output(conversation, name);
}

const InputSpec *state_spec(const Conversation *conversation, const char *output_name)
{
    EACH (value, conversation->inputs) {
        const InputSpec *spec = spec_for(conversation, *value);
        if (spec->present && equals(spec->present, output_name))
            return spec;
    }
    return NULL;
}

/* A merged decoder gives its cross-attention cache once, and an empty tensor from then on. */
static void feed_back(Conversation *conversation, const InputSpec *spec, Blob *in)
{
    Blob *out = find_output(conversation, spec->present);
    if (!out || !out->count)
        return;
    blobs_free(conversation->callee->runtime, in, 1);
    *in = *out;
    *out = (Blob){0};
}

bool call_model(Conversation *conversation, int64_t new_tokens)
{
    const Callee *callee = conversation->callee;
    conversation->past += conversation->new_tokens;
    conversation->new_tokens = new_tokens;
    for (size_t i = 0; i < conversation->inputs.count; i++) {
        const Value *input = conversation->inputs.at[i];
        const InputSpec *spec = spec_for(conversation, input);
        if (spec->role == STATE_INPUT && conversation->calls > 0) {
            feed_back(conversation, spec, &conversation->in[i]);
            continue;
        }
        blobs_free(callee->runtime, &conversation->in[i], 1);
        if (!make_input(conversation, input, &conversation->in[i]))
            return false;
    }
    conversation->calls++;
    blobs_free(callee->runtime, conversation->out, conversation->output_names.count);
    if (!conversation->output_names.count)
        return fail(callee->err, "the model has no numeric output to compare");
    return runtime_run(callee->runtime, conversation->input_names, conversation->in,
                       conversation->output_names, conversation->out, callee->err);
}

void end_conversation(Conversation *conversation)
{
    Runtime *runtime = conversation->callee->runtime;
    blobs_free(runtime, conversation->in, conversation->inputs.count);
    blobs_free(runtime, conversation->out, conversation->output_names.count);
    arena_free(&conversation->arena);
}
