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
        int first = 0, count = KV_RANK;
        if (node && node->op == OP_Shape)
            shape_op_axes((Call){.node = node}, &first, &count);
        bool is_harmless =
            node && node->op == OP_Shape &&
            (is_guard[node->id] || first > KV_LENGTH_AXIS || first + count <= KV_LENGTH_AXIS);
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

/* Whether every node has read the past before the present overwrites it. The runtime may make a
 * view of a Reshape, and move a Transpose into its reader. */
static bool is_read_before_written(const Value *past, const Node *writer, const bool *leads_to_it)
{
    EACH_USE (use, past) {
        const Node *node = use->node;
        if (!node || op_is(node->op, READS_SHAPE_ONLY))
            continue;
        bool is_safe = false;
        if (node == writer)
            is_safe = node->op == OP_CausalConvWithState || node->op == OP_LinearAttention ||
                      (past->as_input && op_is(node->op, MAPS | BROADCASTS));
        else if (op_is(node->op, RESHAPES) || node->op == OP_Transpose)
            is_safe = is_read_before_written(output(node, 0), writer, leads_to_it);
        else
            for (int i = 0; i < node->output_count; i++)
                is_safe |= output(node, i) && leads_to_it[output(node, i)->id];
        if (!is_safe)
            return false;
    }
    return true;
}

static bool can_share_recurrent_states(const Model *model)
{
    bool can = true;
    EACH (state, model->interface.states) {
        Value *present = (*state)->kind == RECURRENT_STATE ? present_of(*state) : NULL;
        Arena scratch = {0};
        if (can && present)
            can = is_read_before_written(
                (*state)->input, present->producer,
                find_upstream(model, (Values){.at = &present, .count = 1}, &scratch));
        arena_free(&scratch);
    }
    return can;
}

bool can_share_states(const Model *model, Arena *arena)
{
    return (has_static_cache(&model->interface) || can_share_cache(model, arena)) &&
           can_share_recurrent_states(model);
}
