#include "survey/outline.h"

#include "attention/layer.h"
#include "attention/mask.h"
#include "attention/padding.h"
#include "model/lookup.h"
#include "model/rope_inputs.h"
#include "shapes/infer.h"

static int64_t number_or_unknown(Dim dim)
{
    return dim_is_number(dim) ? dim.constant : UNKNOWN_SIZE;
}

static LayerOutline outline_gqa(Outline *outline, const Node *gqa)
{
    int64_t heads = attr_int(gqa, "num_heads", UNKNOWN_SIZE);
    const Value *table = input(gqa, GQA_COS_CACHE);
    outline->has_gqa = true;
    outline->has_rope_in_gqa |= attr_int(gqa, "do_rotary", 0) != 0;
    if (table && table->type.rank == 2)
        outline->context = shorter(outline->context, number_or_unknown(table->type.dims[0]));
    return (LayerOutline){.node = gqa,
                          .heads = heads,
                          .kv_heads = attr_int(gqa, "kv_num_heads", UNKNOWN_SIZE),
                          .head_size =
                              number_or_unknown(dim_div(last_dim(output(gqa, 0)), dim_of(heads))),
                          .window = MAX(attr_int(gqa, "local_window_size", 0), 0)};
}

static LayerOutline outline_layer(const Decoder *decoder, MaskChecker *masks,
                                  const Attention *attention, Arena *arena)
{
    LayerOutline unknown = {.node = attention->node,
                            .heads = UNKNOWN_SIZE,
                            .kv_heads = UNKNOWN_SIZE,
                            .head_size = UNKNOWN_SIZE,
                            .window = UNKNOWN_SIZE};
    if (attention->obstacle || !decoder->interface->tokens)
        return unknown;
    Layer layer;
    Error why;
    int64_t window;
    if (find_layer(decoder, attention, arena, &layer, &why))
        return (LayerOutline){.node = attention->node,
                              .heads = layer.query_heads.count,
                              .kv_heads = layer.cache_heads.count,
                              .head_size = layer.cache_heads.size,
                              .window =
                                  check_mask(masks, &layer, &window, &why) ? window : UNKNOWN_SIZE};
    const Type *query = &attention->query->type;
    if (query->rank == 4) {
        unknown.heads = number_or_unknown(query->dims[1]);
        unknown.head_size = number_or_unknown(query->dims[3]);
    }
    if (layer.keys.past && layer.keys.past->type.rank == 4)
        unknown.kv_heads = number_or_unknown(layer.keys.past->type.dims[1]);
    return unknown;
}

static bool outline_cache(const State *state, CacheOutline *cache)
{
    const Value *past = state->input;
    if (past->type.rank != KV_RANK || !state->output)
        return false;
    *cache = (CacheOutline){.state = state,
                            .heads = number_or_unknown(past->type.dims[KV_HEADS_AXIS]),
                            .head_size = number_or_unknown(past->type.dims[KV_SIZE_AXIS]),
                            .length = past->as_input->dims[KV_LENGTH_AXIS].size};
    /* A ScatterElements would take a larger cache too, but there is no use for one. */
    const Node *scatter = made_by(present_of(state), OP_ScatterElements);
    CacheUpdate update;
    if (scatter && cache_update_at(&scatter->inputs[0], &update) &&
        update.appended->type.rank == KV_RANK) {
        const Dim *dims = update.appended->type.dims;
        if (cache->heads == UNKNOWN_SIZE)
            cache->heads = number_or_unknown(dims[KV_HEADS_AXIS]);
        if (cache->head_size == UNKNOWN_SIZE)
            cache->head_size = number_or_unknown(dims[KV_SIZE_AXIS]);
    }
    return cache->heads > 0 && cache->head_size > 0;
}

/* Exporters that take no position_ids count the real tokens before each one. */
static bool takes_positions_from_mask(const Decoder *decoder)
{
    const Value *mask = decoder->interface->mask;
    if (!mask)
        return false;
    EACH_NODE (node, mask->graph)
        if (node->op == OP_CumSum && !attr_int(node, "reverse", 0) &&
            sources_of(&decoder->flow, input(node, 0)) == sources_of(&decoder->flow, mask))
            return true;
    return false;
}

/* A lowered GroupQueryAttention scatters into its cache, at the slots that the mask counts. Without
 * a mask there is nothing to count, and the scatter is all that shows. */
static bool has_lowered_gqa(const Decoder *decoder)
{
    EACH (cache, decoder->interface->kv_caches) {
        const Value *present = present_of(*cache);
        if (made_by(present, OP_GroupQueryAttention))
            continue;
        if (decoder->interface->mask ? cache_counts_mask(decoder, *cache)
                                     : made_by(present, OP_ScatterElements) != NULL)
            return true;
    }
    return false;
}

typedef struct Outliner {
    Outline *outline;
    Arena *arena;
} Outliner;

static bool outline_layers(const Decoder *decoder, void *context)
{
    Outline *outline = ((Outliner *)context)->outline;
    Arena *arena = ((Outliner *)context)->arena;
    MaskChecker masks = {.decoder = decoder, .verdicts = {.arena = arena}};
    EACH (attention, decoder->attentions)
        PUSH(arena, &outline->layers,
             attention->node->op == OP_GroupQueryAttention
                 ? outline_gqa(outline, attention->node)
                 : outline_layer(decoder, &masks, attention, arena));
    if (has_lowered_gqa(decoder)) {
        outline->has_gqa = true;
        outline->has_rope_in_gqa = true;
    }
    outline->takes_positions_from_mask = takes_positions_from_mask(decoder);
    return true;
}

Outline outline_model(Model *model, Arena *arena)
{
    const Interface *interface = &model->interface;
    Outline outline = {.interface = interface, .context = UNKNOWN_SIZE};
    visit_decoder(model, arena, outline_layers, &(Outliner){.outline = &outline, .arena = arena});

    EACH (state, interface->kv_caches) {
        CacheOutline cache;
        if (outline_cache(*state, &cache))
            PUSH(arena, &outline.caches, cache);
    }
    if (outline.caches.count < interface->kv_caches.count)
        outline.caches.count = 0;
    EACH (cache, outline.caches)
        outline.context = shorter(outline.context, cache->length);
    EACH (value, model->graph->inputs) {
        bool may_be_positions =
            interface->tokens && *value != interface->tokens && (*value)->type.rank == 2;
        int64_t limit = may_be_positions ? lookup_limit(*value) : UNKNOWN_SIZE;
        if (limit >= SMALLEST_POSITION_TABLE || *value == interface->positions)
            outline.context = shorter(outline.context, limit);
    }
    return outline;
}

/* The length of the stored table that a node looks up, or UNKNOWN_SIZE. */
static int64_t rows_looked_up(const Node *node, const Value **indices)
{
    Lookup lookup;
    if (node->op == OP_RotaryEmbedding)
        lookup =
            (Lookup){.table.data = rope_inputs(node).cos, .indices = rope_inputs(node).positions};
    else if (!lookup_at(node, &lookup))
        return UNKNOWN_SIZE;
    const Tensor *table = lookup.table.data->tensor;
    *indices = lookup.indices;
    if (lookup.table.is_prepacked)
        return lookup.table.n;
    return table && table->rank == 2 && lookup.axis >= 0 ? table->dims[lookup.axis] : UNKNOWN_SIZE;
}

/* Whether indices come out of another table, as BERT's token types do by the positions. */
static bool come_from_a_table(const Value *indices, const Flow *flow, Sources own, int steps)
{
    const Node *node = indices->producer;
    if (!node || steps == 0)
        return false;
    if ((node->op == OP_Gather || node->op == OP_GatherElements || node->op == OP_GatherND) &&
        !(sources_of(flow, input(node, 0)) & own))
        return true;
    for (int i = 0; i < node->input_count; i++)
        if (sources_of(flow, input(node, i)) & own)
            return come_from_a_table(input(node, i), flow, own, steps - 1);
    return false;
}

int64_t lookup_limit(Value *input_value)
{
    enum { LONGEST_PATH = 16 };
    if (!dtype_is_index(input_value->as_input->dtype))
        return UNKNOWN_SIZE;
    Arena scratch = {0};
    Value *attention_mask = input_value->graph->model->interface.mask;
    Value *watched[] = {input_value, attention_mask};
    Flow flow = trace_flow_watching(input_value->graph->model,
                                    (Values){.at = watched, .count = COUNT(watched)}, &scratch);
    /* Where the graph moves padding, everything depends on the mask a little. */
    Sources own = sources_of(&flow, input_value), mask = sources_of(&flow, attention_mask);
    int64_t limit = UNKNOWN_SIZE;
    EACH_GRAPH (graph, input_value->graph->model) {
        EACH_NODE (node, graph) {
            const Value *indices = NULL;
            int64_t rows = rows_looked_up(node, &indices);
            Sources sources = sources_of(&flow, indices);
            if ((sources == own || (sources & ~mask) == own) &&
                !come_from_a_table(indices, &flow, own, LONGEST_PATH))
                limit = shorter(limit, rows);
        }
    }
    arena_free(&scratch);
    return limit;
}
