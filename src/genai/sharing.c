#include "genai/sharing.h"

#include "model/flow.h"
#include "model/guard.h"
#include "model/states.h"
#include "shapes/call.h"

/* A shared cache has its full length from the start, so nothing but the guard may ask for that. */
static bool ignores_length(const Value *cache, const bool *is_guard)
{
    EACH_USE (use, cache) {
        const Node *node = use->node;
        bool is_harmless =
            node && node->op == OP_Shape &&
            (is_guard[node->id] || !shape_op_reads((Call){.node = node}, KV_LENGTH_AXIS));
        bool is_updated = node && node->op == OP_GroupQueryAttention &&
                          (use_index(use) == GQA_PAST_KEY || use_index(use) == GQA_PAST_VALUE);
        if (node && !is_harmless && !is_updated)
            return false;
    }
    return true;
}

static bool can_share_cache(const Model *model, Arena *arena)
{
    const bool *is_guard = find_guard_nodes(model, arena);
    EACH (cache, model->interface.kv_caches)
        if (!made_by(present_of(*cache), OP_GroupQueryAttention) ||
            !ignores_length((*cache)->input, is_guard) ||
            !ignores_length(present_of(*cache), is_guard))
            return false;
    return model->interface.kv_caches.count && model->interface.mask;
}

/* The one node that overwrites a state. */
typedef struct Update {
    const Node *writer;
    const bool *leads_to_it; /* by value id */
} Update;

static bool works_in_place(const Node *node)
{
    switch (node->op) {
    case OP_CausalConvWithState:
    case OP_GroupQueryAttention:
    case OP_LinearAttention:
    case OP_ScatterElements:
    case OP_TensorScatter: return true;
    default: return op_is(node->op, MAPS | BROADCASTS);
    }
}

static bool runs_before(const Node *node, Update update)
{
    bool leads = false;
    for (int i = 0; i < node->output_count; i++)
        leads |= output(node, i) && update.leads_to_it[output(node, i)->id];
    return leads && node != update.writer;
}

static bool scales_by_constant(const Node *node)
{
    double factor;
    return (node->op == OP_Mul || node->op == OP_Div) &&
           (scalar_of(input(node, 0), &factor) || scalar_of(input(node, 1), &factor));
}

/* The runtime may make a view of a Reshape, and move a Transpose into its reader. It moves a factor
 * only into a MatMul, so once the past `is_scaled`, no other reader counts. */
static bool is_read_in_time(const Value *past, Update update, bool is_scaled)
{
    EACH_USE (use, past) {
        const Node *node = use->node;
        if (!node || op_is(node->op, READS_SHAPE_ONLY))
            continue;
        bool is_safe = runs_before(node, update) || (is_scaled && !op_is(node->op, IS_MATMUL));
        if (node == update.writer)
            is_safe |= past->as_input && works_in_place(node);
        else if (op_is(node->op, RESHAPES) || node->op == OP_Transpose)
            is_safe = is_read_in_time(output(node, 0), update, is_scaled);
        else if (scales_by_constant(node))
            is_safe = is_safe && is_read_in_time(output(node, 0), update, true);
        if (!is_safe)
            return false;
    }
    return true;
}

const State *find_state_read_too_late(const Model *model, StateKind kind)
{
    EACH (state, model->interface.states) {
        Value *present = (*state)->kind == kind ? present_of(*state) : NULL;
        if (!present)
            continue;
        Arena scratch = {0};
        Values results = {.at = &present, .count = 1};
        Update update = {present->producer, find_upstream(model, results, &scratch)};
        bool is_in_time = is_read_in_time((*state)->input, update, false);
        arena_free(&scratch);
        if (!is_in_time)
            return *state;
    }
    return NULL;
}

bool can_share_states(const Model *model, Arena *arena)
{
    return (has_static_cache(&model->interface) || can_share_cache(model, arena)) &&
           !find_state_read_too_late(model, RECURRENT_STATE);
}
