#include "analysis/decoder.h"

#include "analysis/shapes.h"
#include "base/text.h"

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

/* The inputs of a kind among `sources`. */
static Sources among(const Decoder *decoder, const Graph *graph, Sources sources,
                     bool (*is_kind)(const Value *))
{
    Sources found = 0;
    EACH (value, graph->inputs)
        if (is_kind(*value))
            found |= sources_of(&decoder->flow, *value) & sources;
    return found & ~(FROM_CACHE | FROM_OTHER_INPUT);
}

static Value *first_of(const Decoder *decoder, const Graph *graph, Sources sources)
{
    EACH (value, graph->inputs)
        if (sources_of(&decoder->flow, *value) & sources)
            return *value;
    return NULL;
}

static Sources mask_sources(const Decoder *decoder)
{
    Sources sources = 0;
    EACH (attention, decoder->attentions) {
        EACH (term, attention->masks)
            sources |= sources_of(&decoder->flow, term->mask);
        if (attention->node->op == OP_GroupQueryAttention)
            sources |= sources_of(&decoder->flow, input(attention->node, GQA_LAST_SLOTS));
    }
    return sources;
}

static Sources preferably_not(Sources candidates, Sources others)
{
    return candidates & ~others ? candidates & ~others : candidates;
}

/* Tokens reach the first layer's values. Positions do not, unless they are embedded too. The mask
 * reaches the scores' mask, where tokens and positions rarely do. */
Decoder find_decoder(const Model *model, Arena *arena)
{
    const Graph *graph = model->graph;
    Decoder decoder = {.flow = trace_flow(model, arena)};
    decoder.attentions = find_attentions(model, &decoder.flow, arena);
    EACH (value, graph->inputs)
        if (is_cache_input(*value))
            PUSH(arena, &decoder.caches, *value);
    if (!decoder.attentions.count)
        return decoder;

    const Attention *first = decoder.attentions.at;
    Sources content = sources_of(&decoder.flow, first->value ? first->value : first->key);
    Sources masks = among(&decoder, graph, mask_sources(&decoder), is_matrix);
    masks = preferably_not(preferably_not(masks, content), sources_of(&decoder.flow, first->query));
    Sources mask = masks & -masks;
    Sources tokens = among(&decoder, graph, content & ~mask, holds_ids);
    if (!tokens)
        tokens = among(&decoder, graph, content, holds_embeddings);
    if (!tokens) {
        tokens = among(&decoder, graph, content, holds_ids);
        mask = 0;
    }
    decoder.tokens = first_of(&decoder, graph, tokens);
    decoder.mask = first_of(&decoder, graph, mask);
    Sources later = sources_of(&decoder.flow, first[decoder.attentions.count - 1].query);
    decoder.positions =
        first_of(&decoder, graph, among(&decoder, graph, later & ~content & ~mask, holds_ids));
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

static void share_size(const Graph *graph, const Value *model_input, int model_axis, Sources except,
                       const Flow *flow)
{
    const char *name = model_input->as_input->dims[model_axis].name;
    Dim size = model_input->type.dims[model_axis];
    EACH (value, graph->inputs)
        for (int axis = 0; axis < (*value)->type.rank; axis++)
            if (is_named(*value, axis, name) && !(sources_of(flow, *value) & except))
                set_input_dim(*value, axis, size);
}

void infer_shapes(Model *model)
{
    type_inputs(model);
    Arena arena = {0};
    Decoder decoder = find_decoder(model, &arena);
    if (decoder.tokens && decoder.caches.count) {
        Sources ids = among(&decoder, model->graph, ~mask_sources(&decoder), holds_indices);
        share_size(model->graph, decoder.tokens, 0, 0, &decoder.flow);
        share_size(model->graph, decoder.tokens, sequence_axis(&decoder), ~ids, &decoder.flow);
    }
    arena_free(&arena);
    infer_model(model, false);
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
    infer_model(model, true);
}

bool is_activation(const Decoder *decoder, const Value *value)
{
    const Flow *flow = &decoder->flow;
    return sources_of(flow, value) &
           ~(sources_of(flow, decoder->mask) | sources_of(flow, decoder->positions) | FROM_PRODUCT);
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
