#include "model/states.h"

enum { NOT_AN_OPERAND = -1 };

/* Where each operator takes a cache and what is added to it, and where it gives the result. */
typedef struct Updater {
    Op op;
    int past, appended, present;
} Updater;

static const Updater updaters[] = {
    {.op = OP_Concat, .past = 0, .appended = 1, .present = 0},
    {.op = OP_ScatterElements, .past = 0, .appended = 2, .present = 0},
    {.op = OP_TensorScatter, .past = 0, .appended = 1, .present = 0},
    {.op = OP_Attention, .past = ATTENTION_PAST_KEY, .appended = 1, .present = 1},
    {.op = OP_Attention, .past = ATTENTION_PAST_VALUE, .appended = 2, .present = 2},
    {.op = OP_GroupQueryAttention,
     .past = GQA_PAST_KEY,
     .appended = GQA_KEY,
     .present = GQA_PRESENT_KEY},
    {.op = OP_GroupQueryAttention,
     .past = GQA_PAST_VALUE,
     .appended = GQA_VALUE,
     .present = GQA_PRESENT_VALUE},
    {.op = OP_MultiHeadAttention, .past = MHA_PAST_KEY, .appended = MHA_KEY, .present = 1},
    {.op = OP_MultiHeadAttention, .past = MHA_PAST_VALUE, .appended = MHA_VALUE, .present = 2},
    {.op = OP_MsAttention, .past = MS_ATTENTION_PAST, .appended = NOT_AN_OPERAND, .present = 1},
};

/* Concat and ScatterElements have many other uses. */
static bool acts_on_length_axis(const Node *node)
{
    int64_t axis = attr_int(node, "axis", 0);
    if (node->op == OP_Concat)
        return node->input_count == 2 &&
               (axis == KV_LENGTH_AXIS || axis == KV_LENGTH_AXIS - KV_RANK);
    return node->op != OP_ScatterElements || axis == KV_LENGTH_AXIS;
}

bool cache_update_at(const Use *use, CacheUpdate *update)
{
    const Node *node = use->node;
    for (const Updater *row = updaters; node && row < updaters + COUNT(updaters); row++) {
        if (row->op == node->op && row->past == use_index(use) && acts_on_length_axis(node)) {
            *update = (CacheUpdate){
                .node = node,
                .appended = row->appended == NOT_AN_OPERAND ? NULL : input(node, row->appended),
                .present = output(node, row->present)};
            return true;
        }
    }
    return false;
}

static const Output *as_graph_output(const Value *value)
{
    if (value && !value->graph->owner)
        EACH_USE (use, value)
            if (!use->node && output_of(use)->graph == value->graph)
                return output_of(use);
    return NULL;
}

/* The graph output that a cache comes back as. Exporters put a few nodes on the way, such as a Cast
 * or the Slice of a sliding window; a MatMul would be the attention itself. */
static const Output *follow_to_output(const Value *cache, int steps)
{
    CacheUpdate update;
    /* Another reader may be near some other output. */
    EACH_USE (use, cache)
        if (cache_update_at(use, &update) && !use->node->graph->owner &&
            as_graph_output(update.present))
            return as_graph_output(update.present);
    EACH_USE (use, cache) {
        const Node *node = use->node;
        if (!node || node->graph->owner || op_is(node->op, READS_SHAPE_ONLY | IS_MATMUL))
            continue;
        const Value *next = NULL;
        if (cache_update_at(use, &update))
            next = update.present;
        else if (!op_is(node->op, IS_ATTENTION))
            next = output(node, 0);
        const Output *out = as_graph_output(next);
        if (next && !out && steps > 1)
            out = follow_to_output(next, steps - 1);
        if (out)
            return out;
    }
    return NULL;
}

/* A decoder that was merged cuts off the past of its first call, by a size that it computes. */
static bool may_cut_off(const Use *use)
{
    enum { ENDS = 2 };
    const Node *node = use->node;
    return node && node->op == OP_Slice && use_index(use) == 0 && use->value->as_input &&
           made_by(input(node, ENDS), OP_Mul) && output(node, 0);
}

static bool is_updated_as_kv_cache(const Value *value)
{
    CacheUpdate update;
    EACH_USE (use, value)
        if (cache_update_at(use, &update) ||
            (may_cut_off(use) && is_updated_as_kv_cache(output(use->node, 0))))
            return true;
    return false;
}

/* The output that is the value with something appended, or NULL. */
static const Output *grown_output(const Value *value)
{
    EACH_USE (use, value) {
        bool is_first_part = use->node && use->node->op == OP_Concat && use_index(use) == 0;
        const Output *out = is_first_part ? as_graph_output(output(use->node, 0)) : NULL;
        if (out)
            return out;
    }
    return NULL;
}

static void add_state(Model *model, State state)
{
    Interface *interface = &model->interface;
    State *kept = arena_copy(&model->arena, &state, 1, sizeof state);
    PUSH(&model->arena, &interface->states, kept);
    if (state.kind == KV_CACHE)
        PUSH(&model->arena, &interface->kv_caches, kept);
    *map_slot(&interface->state_by_input, &state.input->id, sizeof state.input->id) = kept;
}

void find_caches(Model *model)
{
    enum { MOST_STEPS_TO_OUTPUT = 4, LEAST_CACHE_RANK = 3 };
    model->interface.state_by_input = (Map){.arena = &model->arena};
    EACH (each, model->graph->inputs) {
        Value *value = *each;
        int rank = value->as_input->rank;
        if (rank >= KV_RANK && is_updated_as_kv_cache(value))
            add_state(model, (State){.kind = KV_CACHE,
                                     .input = value,
                                     .output = follow_to_output(value, MOST_STEPS_TO_OUTPUT)});
        else if (rank >= LEAST_CACHE_RANK && grown_output(value))
            add_state(model,
                      (State){.kind = OTHER_CACHE, .input = value, .output = grown_output(value)});
    }
}

/* Floats that are fixed in all sizes but the batch, and have no other role. */
static bool may_be_recurrent(const Interface *interface, const Value *value)
{
    const Declaration *declared = value->as_input;
    if (value->tensor || !dtype_is_float(declared->dtype) || declared->rank < 2 ||
        declared->rank > MAX_RANK || state_of(value) || value == interface->tokens ||
        value == interface->mask)
        return false;
    for (int axis = 1; axis < declared->rank; axis++)
        if (declared->dims[axis].size < 0)
            return false;
    return true;
}

/* Whether an output is known to fit the input, by its declaration or else by inference. */
static bool can_be_fed_to(const Output *out, const Declaration *wanted)
{
    const Declaration *declared = out->declared;
    const Type *type = &out->use.value->type;
    if (declared->dtype != wanted->dtype)
        return false;
    for (int axis = 1; axis < wanted->rank; axis++) {
        int64_t size = wanted->dims[axis].size;
        if (!(declared->rank == wanted->rank && declared->dims[axis].size == size) &&
            !(type->rank == wanted->rank && dim_is(type->dims[axis], size)))
            return false;
    }
    return true;
}

typedef struct Pairing {
    Arena arena;
    const Value **visitor; /* by value id: the last input whose search came by */
    bool *is_taken;        /* by output index */
} Pairing;

/* The states of later layers depend on this one too, and have its shape; so the nearest output is
 * its own. The search is breadth first, and gives up where no layer is that large. */
static const Output *nearest_fitting_output(Pairing *pairing, Value *state)
{
    enum { MOST_VALUES_SEARCHED = 4096 };
    Value *queue[MOST_VALUES_SEARCHED] = {state};
    for (size_t next = 0, count = 1; next < count; next++) {
        const Output *out = as_graph_output(queue[next]);
        if (out && !pairing->is_taken[out->index] && can_be_fed_to(out, state->as_input))
            return out;
        EACH_USE (use, queue[next]) {
            const Node *node = use->node;
            if (!node || op_is(node->op, READS_SHAPE_ONLY))
                continue;
            while (node->graph->owner)
                node = node->graph->owner;
            for (int i = 0; i < node->output_count && count < COUNT(queue); i++) {
                Value *result = output(node, i);
                if (result && pairing->visitor[result->id] != state) {
                    pairing->visitor[result->id] = state;
                    queue[count++] = result;
                }
            }
        }
    }
    return NULL;
}

void find_recurrent_states(Model *model)
{
    const Interface *interface = &model->interface;
    /* Without tokens, an input and an output of one shape are just what a model computes. */
    if (!interface->tokens && !interface->ids.count)
        return;
    Pairing pairing = {0};
    pairing.visitor = NEW(&pairing.arena, const Value *, model->value_count);
    pairing.is_taken = NEW(&pairing.arena, bool, model->graph->outputs.count);
    EACH (state, interface->states)
        if ((*state)->output)
            pairing.is_taken[(*state)->output->index] = true;
    EACH (value, model->graph->inputs) {
        const Output *out =
            may_be_recurrent(interface, *value) ? nearest_fitting_output(&pairing, *value) : NULL;
        if (out) {
            pairing.is_taken[out->index] = true;
            add_state(model, (State){.kind = RECURRENT_STATE, .input = *value, .output = out});
        }
    }
    arena_free(&pairing.arena);
}

const State *state_of(const Value *value)
{
    if (!value || !value->as_input)
        return NULL;
    return map_get(&value->graph->model->interface.state_by_input, &value->id, sizeof value->id);
}

bool has_static_cache(const Interface *interface)
{
    EACH (cache, interface->kv_caches)
        if ((*cache)->input->as_input->dims[KV_LENGTH_AXIS].size <= 0)
            return false;
    return interface->kv_caches.count > 0;
}

const State *cache_updated_by(const Node *node, int index)
{
    const Value *past = input(node, index);
    CacheUpdate update;
    if (!is_kv_cache(past) || past->type.rank != KV_RANK ||
        !cache_update_at(&node->inputs[index], &update))
        return NULL;
    const State *cache = state_of(past);
    return update.present && update.present == present_of(cache) ? cache : NULL;
}
