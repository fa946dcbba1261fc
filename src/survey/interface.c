#include "survey/interface.h"

#include "attention/padding.h"
#include "model/projection.h"

static bool is_matrix(const Value *input)
{
    return input->as_input->rank == 2 && !input->tensor;
}

static bool holds_indices(const Value *input)
{
    return dtype_is_index(input->as_input->dtype);
}

static bool holds_ids(const Value *input)
{
    return is_matrix(input) && holds_indices(input);
}

static bool holds_embeddings(const Value *input)
{
    int rank = input->as_input->rank;
    return (rank == 3 || rank == 4) && dtype_is_float(input->as_input->dtype) && !input->tensor;
}

/* The inputs of a kind that are upstream of something, caches apart. */
static Values inputs_among(const Graph *graph, const bool *upstream, bool (*is_kind)(const Value *),
                           Arena *arena)
{
    Values found = {0};
    EACH (value, graph->inputs)
        if (upstream[(*value)->id] && is_kind(*value) && !is_kv_cache(*value))
            PUSH(arena, &found, *value);
    return found;
}

/* The candidates that are upstream of something, or those that are not; all, if none is left. */
static Values prefer(Values candidates, const bool *upstream, bool wanted, Arena *arena)
{
    Values kept = {0};
    EACH (value, candidates)
        if (upstream[(*value)->id] == wanted)
            PUSH(arena, &kept, *value);
    return kept.count ? kept : candidates;
}

static Value *first_but(Values candidates, const Value *except)
{
    EACH (value, candidates)
        if (*value != except)
            return *value;
    return NULL;
}

static const bool *upstream_of(const Model *model, Value *value, Arena *arena)
{
    return find_upstream(model, (Values){.at = &value, .count = 1}, arena);
}

static const bool *upstream_of_masks(const Model *model, Attentions attentions, Arena *arena)
{
    Values masks = {0};
    EACH (attention, attentions) {
        EACH (term, attention->masks)
            PUSH(arena, &masks, term->mask);
        if (attention->node->op == OP_GroupQueryAttention)
            PUSH(arena, &masks, input(attention->node, GQA_SEQLENS_K));
    }
    return find_upstream(model, masks, arena);
}

/* Those whose keys share an input with the first layer's values. Cross attention's mask is about
 * other tokens. */
static Attentions self_attentions(const Model *model, Attentions attentions,
                                  const bool *reaches_values, Arena *arena)
{
    enum { MOST_WATCHED = 16 };
    Values watched = {0};
    EACH (value, model->graph->inputs)
        if (reaches_values[(*value)->id] && !is_kv_cache(*value) && watched.count < MOST_WATCHED)
            PUSH(arena, &watched, *value);
    Flow flow = trace_flow_watching(model, watched, arena);
    Attentions own = {0};
    EACH (attention, attentions) {
        Sources sources = sources_of(&flow, attention->key ? attention->key : attention->query);
        if (attention->node->op == OP_GroupQueryAttention ||
            sources & ~(Sources)(FROM_MATMUL | FROM_OTHER_INPUT))
            PUSH(arena, &own, *attention);
    }
    return own;
}

/* Tokens reach the first layer's values. Positions do not, unless they are embedded too. The mask
 * reaches the scores' mask, where tokens and positions rarely do. */
static void tell_inputs_apart(Model *model, Attentions attentions, const bool *reaches_any_mask,
                              Arena *arena)
{
    Interface *interface = &model->interface;
    const Graph *graph = model->graph;
    const Attention *first = &attentions.at[0], *last = &attentions.at[attentions.count - 1];
    const bool *reaches_values =
        upstream_of(model, first->value ? first->value : first->key, arena);
    const bool *reaches_first_query = upstream_of(model, first->query, arena);
    const bool *reaches_last_query = upstream_of(model, last->query, arena);

    const bool *reaches_mask =
        upstream_of_masks(model, self_attentions(model, attentions, reaches_values, arena), arena);
    Values masks = inputs_among(graph, reaches_mask, is_matrix, arena);
    masks = prefer(masks, reaches_values, false, arena);
    masks = prefer(masks, reaches_first_query, false, arena);
    interface->mask = first_but(masks, NULL);

    Values ids = inputs_among(graph, reaches_values, holds_ids, arena);
    interface->tokens = first_but(ids, interface->mask);
    if (!interface->tokens)
        interface->tokens =
            first_but(inputs_among(graph, reaches_values, holds_embeddings, arena), NULL);
    /* The only ids are the tokens, and the graph derives its mask from them. */
    if (!interface->tokens) {
        interface->tokens = first_but(ids, NULL);
        interface->mask = NULL;
    }

    Values later_ids = inputs_among(graph, reaches_last_query, holds_ids, arena), positions = {0};
    EACH (value, later_ids)
        if (!reaches_values[(*value)->id] && *value != interface->mask &&
            (reaches_mask[(*value)->id] || !reaches_any_mask[(*value)->id]))
            PUSH(arena, &positions, *value);
    interface->positions = first_but(prefer(positions, reaches_first_query, true, arena), NULL);
}

/* Whether a learned matrix reads what is computed from the positions, and from no activation.
 * RoPE's frequencies multiply the positions too, but in a MatMul with K = 1. */
static bool projects_positions(const Model *model, Arena *arena)
{
    Decoder decoder = find_decoder(model, arena);
    Sources positions = sources_of(&decoder.flow, model->interface.positions);
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Projection projection;
            if (op_is(node->op, IS_MATMUL) &&
                (sources_of(&decoder.flow, input(node, 0)) & positions) &&
                !is_activation(&decoder, input(node, 0)) && projection_at(node, &projection) &&
                projection.weight && projection.weight->dims[1] > 1)
                return true;
        }
    }
    return false;
}

static void find_roles(Model *model, Arena *arena)
{
    Flow flow = trace_flow(model, arena);
    Attentions attentions = find_attentions(model, &flow, arena);
    const bool *reaches_mask = upstream_of_masks(model, attentions, arena);
    if (attentions.count)
        tell_inputs_apart(model, attentions, reaches_mask, arena);
    /* Where one graph holds an encoder and a decoder, the decoder's tokens look like positions. */
    if (model->interface.positions && projects_positions(model, arena))
        model->interface.positions = NULL;
    EACH (value, model->graph->inputs)
        if (holds_indices(*value) && !reaches_mask[(*value)->id] && !is_kv_cache(*value))
            PUSH(&model->arena, &model->interface.ids, *value);
}

static bool note_padding(const Decoder *decoder, void *padding)
{
    *(Padding *)padding = probe_padding(decoder);
    return true;
}

void find_interface(Model *model)
{
    Arena scratch = {0};
    model->interface = (Interface){0};
    find_caches(model);
    find_roles(model, &scratch);
    infer_shapes(model);
    find_recurrent_states(model);
    if (model->interface.tokens)
        visit_decoder(model, &scratch, note_padding, &model->interface.padding);
    arena_free(&scratch);
}
