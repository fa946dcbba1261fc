#include "survey/outline.h"

#include "attention/layer.h"
#include "attention/mask.h"
#include "shapes/call.h"
#include "shapes/infer.h"

enum { STEPS_TO_PRESENT = 3 };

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
    if (attention->obstacle || !decoder->tokens)
        return unknown;
    Layer layer;
    Error why;
    int64_t window;
    if (find_layer(decoder, attention, arena, &layer, &why))
        return (LayerOutline){
            .node = attention->node,
            .heads = layer.query_heads.count,
            .kv_heads = layer.cache_heads.count,
            .head_size = layer.cache_heads.size,
            .window = check_mask(masks, attention, layer.query_heads.count, &window, &why)
                          ? window
                          : UNKNOWN_SIZE};
    const Type *query = &attention->query->type;
    if (query->rank == 4) {
        unknown.heads = number_or_unknown(query->dims[1]);
        unknown.head_size = number_or_unknown(query->dims[3]);
    }
    if (layer.keys.past && layer.keys.past->type.rank == 4)
        unknown.kv_heads = number_or_unknown(layer.keys.past->type.dims[1]);
    return unknown;
}

/* The output that a cache comes back as: the first one made from it alone, within a few steps. */
static Value *present_of(const Value *past, int steps)
{
    EACH_USE (use, past) {
        const Node *node = use->node;
        if (!node || op_is(node->op, READS_SHAPE_ONLY | IS_MATMUL))
            continue;
        int index = use_index(use);
        int result = node->op == OP_GroupQueryAttention  ? index - GQA_PAST_KEY + 1
                     : node->op == OP_Attention          ? index - ATTENTION_PAST_KEY + 1
                     : node->op == OP_MultiHeadAttention ? index - 5
                                                         : 0;
        Value *present = result >= 0 && !node->graph->owner ? output(node, result) : NULL;
        if (present && !is_graph_output(present))
            present = steps ? present_of(present, steps - 1) : NULL;
        if (present)
            return present;
    }
    return NULL;
}

static bool pair_cache(Value *past, CachePair *pair)
{
    if (past->type.rank != 4)
        return false;
    *pair = (CachePair){.past = past, .present = present_of(past, STEPS_TO_PRESENT)};
    /* A scatter would take a larger cache too, but there is no use for one. */
    const Node *scatter = made_by(pair->present, OP_ScatterElements);
    const Type *appended = scatter ? &input(scatter, 2)->type : &past->type;
    for (int axis = 0; axis < 4; axis++) {
        bool is_of_heads = axis == 1 || axis == 3;
        pair->dims[axis] = is_of_heads ? number_or_unknown(past->type.dims[axis])
                                       : past->as_input->dims[axis].size;
        if (is_of_heads && pair->dims[axis] < 0 && appended->rank == 4)
            pair->dims[axis] = number_or_unknown(appended->dims[axis]);
    }
    return pair->present && pair->dims[1] > 0 && pair->dims[3] > 0;
}

/* Positions sum the mask from its start. Only the moves sum it from its end. */
static bool accumulates_mask(const Model *model, const Decoder *decoder, bool from_end)
{
    EACH_NODE (node, model->graph)
        if (node->op == OP_CumSum && attr_int(node, "reverse", 0) == from_end && decoder->mask &&
            sources_of(&decoder->flow, input(node, 0)) == sources_of(&decoder->flow, decoder->mask))
            return true;
    return false;
}

Outline outline_model(Model *model, Arena *arena)
{
    Outline outline = {.decoder = find_decoder(model, arena), .context = UNKNOWN_SIZE};
    Decoder *decoder = &outline.decoder;
    MaskChecker masks = {.decoder = decoder, .verdicts = {.arena = arena}};
    if (decoder->tokens)
        assume_calling_convention(model, decoder);
    EACH (attention, decoder->attentions)
        PUSH(arena, &outline.layers,
             attention->node->op == OP_GroupQueryAttention
                 ? outline_gqa(&outline, attention->node)
                 : outline_layer(decoder, &masks, attention, arena));
    bool is_counted = false, is_lowered = false;
    EACH (past, decoder->caches) {
        const Value *present = present_of(*past, STEPS_TO_PRESENT);
        if (decoder->tokens && present && counts_mask(decoder, present->producer)) {
            is_counted = true;
            is_lowered |= present->producer->op != OP_GroupQueryAttention;
        }
    }
    outline.moves_padding = accumulates_mask(model, decoder, true);
    if (is_counted)
        outline.convention = outline.moves_padding ? MASK_ENDS_WITH_NEW_TOKENS : MASK_COUNTS_TOKENS;
    else if (decoder->tokens)
        outline.convention = convention_of_masks(decoder);
    infer_shapes(model);

    EACH (past, decoder->caches) {
        CachePair pair;
        if (pair_cache(*past, &pair))
            PUSH(arena, &outline.caches, pair);
    }
    if (outline.caches.count < decoder->caches.count)
        outline.caches.count = 0;
    EACH (pair, outline.caches) {
        /* Without a mask there is nothing to count, and a scatter is all that shows. */
        is_lowered |= !decoder->mask && made_by(pair->present, OP_ScatterElements);
        outline.context = shorter(outline.context, pair->dims[2]);
    }
    outline.has_gqa |= is_lowered;
    outline.has_rope_in_gqa |= is_lowered;
    EACH (value, model->graph->inputs)
        if (decoder->tokens && *value != decoder->tokens && (*value)->type.rank == 2)
            outline.context = shorter(outline.context, lookup_limit(&outline, *value));
    outline.takes_positions_from_mask = accumulates_mask(model, decoder, false);
    return outline;
}

int64_t lookup_limit(const Outline *outline, Value *input_value)
{
    if (!dtype_is_index(input_value->as_input->dtype))
        return UNKNOWN_SIZE;
    Arena scratch = {0};
    Value *watched[] = {input_value, outline->decoder.mask};
    Flow flow = trace_flow_watching(input_value->graph->model,
                                    (Values){.at = watched, .count = COUNT(watched)}, &scratch);
    /* The moves make everything depend on the mask a little. */
    Sources own = sources_of(&flow, input_value), mask = sources_of(&flow, outline->decoder.mask);
    int64_t limit = UNKNOWN_SIZE;
    EACH_GRAPH (graph, input_value->graph->model) {
        EACH_NODE (node, graph) {
            bool is_lookup = node->op == OP_Gather || node->op == OP_GatherBlockQuantized;
            const Value *table = input(node, is_lookup ? 0 : 1),
                        *rows = input(node, is_lookup ? 1 : 3);
            if ((!is_lookup && node->op != OP_RotaryEmbedding) || !table->tensor ||
                table->type.rank != 2)
                continue;
            Sources sources = sources_of(&flow, rows);
            int axis = is_lookup ? axis_of((Call){.node = node}, 0) : 0;
            if (axis >= 0 && (sources == own || (sources & ~mask) == own))
                limit = shorter(limit, table->tensor->dims[axis]);
        }
    }
    arena_free(&scratch);
    return limit;
}
