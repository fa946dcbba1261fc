#include "attention/decoder.h"

#include "base/text.h"
#include "model/cache_sizes.h"
#include "shapes/infer.h"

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
        if (upstream[(*value)->id] && is_kind(*value) && !is_cache_input(*value))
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

static const bool *upstream_of_masks(const Model *model, const Decoder *decoder, Arena *arena)
{
    Values masks = {0};
    EACH (attention, decoder->attentions) {
        EACH (term, attention->masks)
            PUSH(arena, &masks, term->mask);
        if (attention->node->op == OP_GroupQueryAttention)
            PUSH(arena, &masks, input(attention->node, GQA_SEQLENS_K));
    }
    return find_upstream(model, masks, arena);
}

/* Tokens reach the first layer's values. Positions do not, unless they are embedded too. The mask
 * reaches the scores' mask, where tokens and positions rarely do. */
static void tell_inputs_apart(const Model *model, Decoder *decoder, Arena *arena)
{
    const Graph *graph = model->graph;
    const Attention *first = decoder->attentions.at, *last = first + decoder->attentions.count - 1;
    const bool *content = upstream_of(model, first->value ? first->value : first->key, arena);
    const bool *first_query = upstream_of(model, first->query, arena);
    const bool *last_query = upstream_of(model, last->query, arena);

    Values masks = inputs_among(graph, upstream_of_masks(model, decoder, arena), is_matrix, arena);
    masks = prefer(prefer(masks, content, false, arena), first_query, false, arena);
    decoder->mask = first_but(masks, NULL);

    Values ids = inputs_among(graph, content, holds_ids, arena);
    decoder->tokens = first_but(ids, decoder->mask);
    if (!decoder->tokens)
        decoder->tokens = first_but(inputs_among(graph, content, holds_embeddings, arena), NULL);
    if (!decoder->tokens) {
        decoder->tokens = first_but(ids, NULL);
        decoder->mask = NULL;
    }

    Values later_ids = inputs_among(graph, last_query, holds_ids, arena), positions = {0};
    EACH (value, later_ids)
        if (!content[(*value)->id] && *value != decoder->mask)
            PUSH(arena, &positions, *value);
    decoder->positions = first_but(prefer(positions, first_query, true, arena), NULL);
}

Decoder find_decoder(const Model *model, Arena *arena)
{
    Decoder decoder = {.flow = trace_flow(model, arena)};
    decoder.attentions = find_attentions(model, &decoder.flow, arena);
    EACH (value, model->graph->inputs)
        if (is_cache_input(*value))
            PUSH(arena, &decoder.caches, *value);
    if (!decoder.attentions.count)
        return decoder;
    Arena scratch = {0};
    tell_inputs_apart(model, &decoder, &scratch);
    arena_free(&scratch);
    Value *known[] = {decoder.tokens, decoder.mask, decoder.positions};
    decoder.flow = trace_flow_watching(model, (Values){.at = known, .count = COUNT(known)}, arena);
    return decoder;
}

static int sequence_axis(const Decoder *decoder)
{
    return decoder->tokens->as_input->rank == 4 ? 2 : 1;
}

static bool is_named(const Value *input, int axis, const char *name)
{
    const char *own = axis < input->type.rank ? input->as_input->dims[axis].name : NULL;
    return own && name && equals(own, name);
}

/* Gives the size of one of the tokens' axes to each axis of an input that is named like it. */
static void share_size(const Value *tokens, int tokens_axis, Value *input)
{
    for (int axis = 0; axis < input->type.rank; axis++)
        if (is_named(input, axis, tokens->as_input->dims[tokens_axis].name))
            set_input_dim(input, axis, tokens->type.dims[tokens_axis]);
}

/* A size that is declared as a symbol may be known only once the layers before it are typed. */
static void infer_with_caches(Model *model, const Decoder *decoder, bool optimistic)
{
    do
        infer_model(model, optimistic);
    while (learn_cache_sizes(decoder->caches));
}

void infer_shapes(Model *model)
{
    type_inputs(model);
    Arena arena = {0};
    Decoder decoder = find_decoder(model, &arena);
    if (decoder.tokens && decoder.caches.count) {
        const bool *masks = upstream_of_masks(model, &decoder, &arena);
        EACH (value, model->graph->inputs) {
            share_size(decoder.tokens, 0, *value);
            if (holds_indices(*value) && !masks[(*value)->id] && !is_cache_input(*value))
                share_size(decoder.tokens, sequence_axis(&decoder), *value);
        }
    }
    infer_with_caches(model, &decoder, false);
    arena_free(&arena);
}

/* A size that the input fixes stays fixed. */
static void assume_dim(Value *input, int axis, Dim dim)
{
    if (input && axis < input->type.rank && !dim_is_number(input->type.dims[axis]))
        set_input_dim(input, axis, dim);
}

static Dim size_with_role(Model *model, Role role, Value *input, int axis)
{
    Dim dim = input->type.dims[axis];
    return dim_is_number(dim) ? dim : new_symbol(model, role, input, axis);
}

void assume_calling_convention(Model *model, Decoder *decoder)
{
    type_inputs(model);
    Value *tokens = decoder->tokens;
    int new_axis = sequence_axis(decoder);
    Dim batch = size_with_role(model, ROLE_BATCH, tokens, 0);
    Dim sequence = size_with_role(model, ROLE_SEQUENCE, tokens, new_axis);
    bool has_past = decoder->caches.count && decoder->caches.at[0]->type.rank == 4;
    Dim past = has_past ? size_with_role(model, ROLE_PAST, decoder->caches.at[0], 2) : dim_of(0);
    decoder->sizes[ROLE_BATCH] = batch;
    decoder->sizes[ROLE_SEQUENCE] = sequence;
    decoder->sizes[ROLE_PAST] = past;

    EACH (value, model->graph->inputs) {
        bool is_per_token = *value == tokens || *value == decoder->positions;
        for (int axis = 0; axis < (*value)->type.rank; axis++) {
            if (is_named(*value, axis, tokens->as_input->dims[new_axis].name) ||
                (is_per_token && axis == (*value == tokens ? new_axis : 1)))
                assume_dim(*value, axis, sequence);
            if (is_named(*value, axis, tokens->as_input->dims[0].name) ||
                (is_per_token && axis == 0))
                assume_dim(*value, axis, batch);
        }
    }
    EACH (cache, decoder->caches) {
        assume_dim(*cache, 0, batch);
        assume_dim(*cache, 2, past);
    }
    assume_dim(decoder->mask, 0, batch);
    assume_dim(decoder->mask, 1, total_length(decoder));
    infer_with_caches(model, decoder, true);
}

bool is_activation(const Decoder *decoder, const Value *value)
{
    const Flow *flow = &decoder->flow;
    return sources_of(flow, value) &
           ~(sources_of(flow, decoder->mask) | sources_of(flow, decoder->positions) | FROM_MATMUL);
}

void choose_sizes(const Decoder *decoder, int64_t batch, int64_t sequence, int64_t past,
                  int64_t sizes[ROLE_COUNT])
{
    const int64_t wanted[ROLE_COUNT] = {0, batch, sequence, past};
    sizes[NO_ROLE] = 0;
    for (Role role = ROLE_BATCH; role < ROLE_COUNT; role++)
        sizes[role] =
            dim_is_number(decoder->sizes[role]) ? decoder->sizes[role].constant : wanted[role];
}
