#include "attention/layer.h"

#include "attention/cache_read.h"
#include "attention/padding.h"
#include "attention/privacy.h"
#include "attention/program.h"
#include "base/text.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <math.h>

enum { MOST_HEADS = 4096, LARGEST_HEAD = 4096 };

static bool is_count(Dim dim, int64_t most)
{
    return dim_is_number(dim) && dim.constant >= 1 && dim.constant <= most;
}

static bool check_cache(const LayerCache *cache, Error *why)
{
    if (made_by(cache->past, OP_Cast))
        return fail(why, "the KV cache goes in as %s and comes out as %s",
                    dtype_name(input(cache->past->producer, 0)->type.dtype),
                    dtype_name(cache->past->type.dtype));
    if (!is_kv_cache(cache->past) || cache->past->type.rank != KV_RANK)
        return fail(why, "the layer has no KV cache of shape [batch, heads, past, head size] among "
                         "the graph's inputs");
    if (!cache->present || !is_graph_output(cache->present))
        return fail(why, "the KV cache '%s' does not come back whole as a graph output",
                    cache->past->name);
    const Dim *dims = cache->past->type.dims;
    if (dim_is_number(dims[KV_LENGTH_AXIS]) && !cache->slots)
        return fail(why, "the KV cache '%s' has a fixed length", cache->past->name);
    if (!is_count(dims[KV_HEADS_AXIS], MOST_HEADS) || !is_count(dims[KV_SIZE_AXIS], LARGEST_HEAD))
        return fail(why, "the head count and head size of the KV cache '%s' are not known",
                    cache->past->name);
    if (sole_reader(cache->past) != (cache->room ? cache->room : cache->present->producer))
        return fail(why, "the KV cache '%s' is also read elsewhere", cache->past->name);
    return true;
}

/* ScatterElements(Concat(past, new)[:total], slots, new) */
static bool find_scattered_cache(const Decoder *decoder, Value *present, LayerCache *cache)
{
    const Node *scatter = made_by(present, OP_ScatterElements);
    const Node *cut = scatter ? made_by(input(scatter, 0), OP_Slice) : NULL;
    Value *longest = cut ? input(cut, 0) : scatter ? input(scatter, 0) : NULL;
    const Node *concat = made_by(longest, OP_Concat);
    Slicing slicing;
    if (!concat || concat->input_count != 2 || input(concat, 1) != input(scatter, 2) ||
        axis_of((Call){.node = concat}, 0) != KV_LENGTH_AXIS ||
        sole_reader(longest) != (cut ? cut : scatter) ||
        axis_of((Call){.node = scatter}, 0) != KV_LENGTH_AXIS || !same_shape(longest, present) ||
        !equals(attr_string(scatter, "reduction", "none"), "none") ||
        (cut &&
         (sole_reader(output(cut, 0)) != scatter || !slicing_of((Call){.node = cut}, &slicing) ||
          slicing.axes != axis_bit(KV_LENGTH_AXIS) || slicing.step[KV_LENGTH_AXIS] != 1)) ||
        !writes_after_real_tokens(decoder, scatter))
        return false;
    *cache = (LayerCache){
        .past = input(concat, 0), .present = present, .appended = input(concat, 1), .room = concat};
    return true;
}

/* ScatterElements(past, slots, new) or TensorScatter(past, new, starts) */
static bool find_static_cache(const Decoder *decoder, Value *present, LayerCache *cache)
{
    const Node *scatter = present->producer;
    bool by_element = made_by(present, OP_ScatterElements);
    if ((!by_element && !made_by(present, OP_TensorScatter)) || !decoder->interface->mask ||
        !has_static_cache(decoder->interface) || !is_kv_cache(input(scatter, 0)) ||
        present->type.rank != KV_RANK ||
        axis_of((Call){.node = scatter}, by_element ? 0 : -2) != KV_LENGTH_AXIS ||
        !equals(attr_string(scatter, "reduction", "none"), "none") ||
        !equals(attr_string(scatter, "mode", "linear"), "linear"))
        return false;
    Value *past = input(scatter, 0), *appended = input(scatter, by_element ? 2 : 1);
    const Dim *dims = past->type.dims;
    const Dim written[] = {decoder->sizes[ROLE_BATCH], dims[KV_HEADS_AXIS],
                           decoder->sizes[ROLE_SEQUENCE], dims[KV_SIZE_AXIS]};
    *cache = (LayerCache){.past = past,
                          .present = present,
                          .appended = appended,
                          .room = scatter,
                          .slots = dims[KV_LENGTH_AXIS].constant};
    return has_shape(appended, KV_RANK, written) && writes_after_real_tokens(decoder, scatter);
}

/* The cache behind an operand that is `Concat(past, new)`, perhaps repeated and scaled. */
static bool find_concat_cache(const Decoder *decoder, Value *operand, Arena *arena,
                              LayerCache *cache, Error *why)
{
    Values sources = find_linear_sources(decoder, operand, NO_DTYPE, arena);
    Value *present = sources.at[sources.count - 1];
    if (find_scattered_cache(decoder, present, cache) || find_static_cache(decoder, present, cache))
        return check_cache(cache, why);
    const Node *concat = made_by(present, OP_Concat);
    bool extends =
        concat && concat->input_count == 2 && axis_of((Call){.node = concat}, 0) == KV_LENGTH_AXIS;
    if (!extends && present->producer && sources_of(&decoder->flow, present) & FROM_CACHE &&
        !op_is(present->producer->op, IS_MATMUL))
        return fail(why,
                    "the keys or values come from %s '%s', not straight from a growing KV cache",
                    present->producer->type, node_label(present->producer));
    *cache = extends ? (LayerCache){.past = input(concat, 0),
                                    .present = present,
                                    .appended = input(concat, 1)}
                     : (LayerCache){0};
    return check_cache(cache, why);
}

static bool check_cache_read(const Decoder *decoder, Layer *layer, bool of_keys, Arena *arena,
                             double *scale, Error *why)
{
    const Attention *attention = layer->attention;
    const Node *reader =
        of_keys && attention->qk_matmul ? attention->qk_matmul : attention->result_node;
    CacheRead read;
    if (!find_cache_read(decoder, of_keys ? attention->key : attention->value,
                         attention->qk_matmul ? reader : NULL, of_keys && attention->qk_matmul,
                         layer->query_heads.count, arena, &read))
        return fail(
            why, "%s '%s' does not pair query heads with the cached %s as GroupQueryAttention does",
            reader->type, node_label(reader), of_keys ? "keys" : "values");
    *scale *= read.scale;
    EACH (value, read.path)
        PUSH(arena, &layer->cache_path, *value);
    return check_precision(read.path, layer->dtype, why);
}

static bool find_layer_caches(const Decoder *decoder, Arena *arena, Layer *layer, Error *why)
{
    const Attention *attention = layer->attention;
    const Node *node = attention->node;
    layer->query_heads.is_token_major = !attention->qk_matmul && attention->query->type.rank == 3;
    if (!attention->past_key)
        return find_concat_cache(decoder, attention->key, arena, &layer->keys, why) &&
               find_concat_cache(decoder, attention->value, arena, &layer->values, why);
    layer->keys = (LayerCache){
        .past = attention->past_key, .present = output(node, 1), .appended = attention->key};
    layer->values = (LayerCache){
        .past = attention->past_value, .present = output(node, 2), .appended = attention->value};
    layer->cache_heads.is_token_major = layer->query_heads.is_token_major;
    PUSH(arena, &layer->cache_path, layer->keys.present);
    PUSH(arena, &layer->cache_path, layer->values.present);
    return check_cache(&layer->keys, why) && check_cache(&layer->values, why);
}

static bool count_heads(const Decoder *decoder, Layer *layer, Error *why)
{
    const Value *past = layer->keys.past, *query = layer->attention->query;
    const Type *values = &layer->values.past->type;
    if (past == layer->values.past || !dims_equal(past->type.dims, values->dims, KV_SIZE_AXIS) ||
        past->type.dtype != values->dtype)
        return fail(why, "the keys and values differ in head count or type");
    if (!layer->keys.room != !layer->values.room || layer->keys.slots != layer->values.slots)
        return fail(why, "the keys and values are not written to the same slots");
    layer->value_size = values->dims[KV_SIZE_AXIS].constant;
    layer->dtype = past->type.dtype;
    layer->cache_heads.count = past->type.dims[KV_HEADS_AXIS].constant;
    layer->cache_heads.size = past->type.dims[KV_SIZE_AXIS].constant;
    layer->query_heads.size = layer->cache_heads.size;
    Dim per_head = dim_mul(dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE]),
                           past->type.dims[KV_SIZE_AXIS]);
    Dim heads = dim_div(element_count(query), per_head);
    if (!is_count(heads, MOST_HEADS) || heads.constant % layer->cache_heads.count)
        return fail(why, "the shape of the queries '%s' could not be inferred", query->name);
    layer->query_heads.count = heads.constant;
    return true;
}

/* The gate has one number for each row of scores, in their order. Returns the value against which
 * the sinks are broadcast, or NULL. */
static const Value *check_gate(const Decoder *decoder, const Layer *layer)
{
    const Attention *attention = layer->attention;
    Values gate = attention->gate;
    const Node *sum = gate.at[gate.count - 1]->producer;
    Dim rows[] = {decoder->sizes[ROLE_BATCH], dim_of(layer->query_heads.count),
                  decoder->sizes[ROLE_SEQUENCE], dim_of(1)};
    unsigned axes;
    if (!reduced_axes((Call){.node = sum}, &axes) ||
        axes != axis_bit(input(sum, 0)->type.rank - 1) ||
        !has_shape(gate.at[1], COUNT(rows), rows) ||
        !same_shape(gate.at[0], output(attention->result_node, 0)))
        return NULL;
    EACH (value, gate)
        if (made_by(*value, OP_Sub) && same_shape(*value, input((*value)->producer, 0)))
            return *value;
    return NULL;
}

/* One score for each head, the same for every row and token. */
static bool find_sinks(const Decoder *decoder, Layer *layer, Arena *arena, Error *why)
{
    Value *sinks = layer->attention->sinks;
    const Value *rows = layer->attention->gate.count ? check_gate(decoder, layer) : sinks;
    int64_t heads = layer->query_heads.count, strides[MAX_RANK];
    /* More than one row and token, so that a dependence on either shows. */
    Probe probe = make_probe(decoder, (ProbeSizes){.batch = 2, .new_tokens = 3, .past = 2});
    const Program *program = compile_program(decoder, sinks, arena, why);
    Array given = {0}, all = {0}, each = {.dtype = layer->dtype, .rank = 1, .dims = {heads}};
    int64_t count = probe.sizes[ROLE_BATCH] * heads * probe.sizes[ROLE_SEQUENCE];
    bool ok = rows && program && !sources_of(&decoder->flow, sinks) &&
              run_program(program, &probe, &given) == EVALUATED;
    if (rows == sinks)
        all = given;
    else
        ok = ok && array_of_shape(&all, &rows->type, probe.sizes);
    ok = ok && count_elements(all.rank, all.dims) == count &&
         broadcast_strides(&given, &all, strides) && keeps_precision(given.dtype, layer->dtype) &&
         array_allocate(&each, heads) == EVALUATED;
    for (int64_t i = 0; ok && i < count; i++) {
        int64_t head = i / probe.sizes[ROLE_SEQUENCE] % heads;
        Number sink = given.at[strided_offset(&all, strides, i)];
        if (i == head * probe.sizes[ROLE_SEQUENCE])
            each.at[head] = sink;
        ok = sink.f == each.at[head].f;
    }
    if (ok)
        layer->sinks = array_to_tensor(&sinks->graph->model->arena, &each);
    array_free(&given);
    array_free(&each);
    return ok || fail(why, "the attention scores get an extra column that is not an attention "
                           "sink, with one constant for each head");
}

/* A graph input with more axes than an attention mask has, from which a mask comes, or NULL. */
static const Value *find_raw_mask_input(const Attention *attention, Arena *arena)
{
    const Model *model = attention->node->graph->model;
    Values masks = {0};
    EACH (term, attention->masks)
        PUSH(arena, &masks, term->mask);
    const bool *reaches_mask = find_upstream(model, masks, arena);
    EACH (value, model->graph->inputs)
        if (reaches_mask[(*value)->id] && (*value)->type.rank > 2 && !is_kv_cache(*value))
            return *value;
    return NULL;
}

/* A mask that the caller builds hides the scores' shape, and is the better reason to give. */
static bool refuse_shape_of_scores(const Attention *attention, const Value *scores, Arena *arena,
                                   Error *why)
{
    const Value *mask = find_raw_mask_input(attention, arena);
    if (mask)
        return fail(why,
                    "the mask comes from the %d-D input '%s'; fusing needs a 2-D attention mask",
                    mask->type.rank, mask->name);
    return fail(
        why, "the shape of the attention scores '%s' is not [batch, heads, sequence, total length]",
        scores->name);
}

/* All the way from one MatMul to the other there is a row of scores for each row, head and new
 * token, in that order, and the Softmax acts on those rows. */
static bool check_scores(const Decoder *decoder, const Layer *layer, Arena *arena, Error *why)
{
    const Attention *attention = layer->attention;
    Dim total = layer->keys.slots ? dim_of(layer->keys.slots) : total_length(decoder);
    Dim with_sinks = attention->sinks ? dim_add(total, dim_of(1)) : total;
    Dim rows = dim_mul(dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE]),
                       dim_of(layer->query_heads.count));
    EACH (value, attention->scores) {
        const Node *node = (*value)->producer;
        Dim length = last_dim(*value);
        Slicing slicing;
        bool is_row =
            dim_equal(length, total) || dim_equal(length, with_sinks) || node->op == OP_ReduceMax;
        if (node->op == OP_Slice)
            is_row &= slicing_of((Call){.node = node}, &slicing) &&
                      slicing.axes == 1U << ((*value)->type.rank - 1) &&
                      dim_is(slicing.start[(*value)->type.rank - 1], 0) &&
                      slicing.step[(*value)->type.rank - 1] == 1;
        if (!is_row || !dim_equal(element_count(*value), dim_mul(rows, length)))
            return refuse_shape_of_scores(attention, *value, arena, why);
    }
    if (!dim_equal(element_count(output(attention->result_node, 0)),
                   dim_mul(rows, dim_of(layer->value_size))))
        return fail(why, "the attention's result does not have the shape of its queries");
    return check_softmax(attention, layer->dtype, arena, why);
}

bool find_layer(const Decoder *decoder, const Attention *attention, Arena *arena, Layer *layer,
                Error *why)
{
    *layer = (Layer){.attention = attention, .value_scale = 1};
    if (!find_layer_caches(decoder, arena, layer, why) || !count_heads(decoder, layer, why))
        return false;
    layer->scale =
        isnan(attention->scale) ? 1 / sqrt((double)layer->query_heads.size) : attention->scale;
    if (!(layer->scale > 0) || !(attention->softcap >= 0))
        return fail(why, "the attention's scale or softcap is not positive");
    if (attention->qk_matmul && !check_scores(decoder, layer, arena, why))
        return false;
    if (attention->sinks && !find_sinks(decoder, layer, arena, why))
        return false;
    if (layer->keys.present->producer == attention->node)
        return true;
    if (!attention->qk_matmul &&
        (is_used(output(attention->node, 1)) || is_used(output(attention->node, 2))))
        return fail(why, "the Attention's present outputs are used, and hold repeated heads");
    if (!check_cache_read(decoder, layer, true, arena, &layer->scale, why) ||
        !check_cache_read(decoder, layer, false, arena, &layer->value_scale, why))
        return false;
    return layer->value_scale == 1 || fail(why, "the values are scaled after the KV cache");
}

bool check_cache_readers(Layers layers, Arena *arena, Error *why)
{
    Insides insides = {0};
    EACH (layer, layers) {
        const Attention *attention = (*layer)->attention;
        EACH (value, (*layer)->cache_path)
            PUSH(arena, &insides.values, *value);
        PUSH(arena, &insides.readers, attention->qk_matmul);
        PUSH(arena, &insides.readers, attention->result_node);
    }
    PUSH(arena, &insides.outputs, layers.at[0]->keys.present);
    PUSH(arena, &insides.outputs, layers.at[0]->values.present);
    return check_private(insides, why);
}
