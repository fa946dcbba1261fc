#include "attention/layer.h"

#include "attention/cache_read.h"
#include "attention/program.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <math.h>

enum { MOST_HEADS = 4096, LARGEST_HEAD = 4096 };

static bool contains(Values values, const Value *value)
{
    EACH (each, values)
        if (*each == value)
            return true;
    return false;
}

/* Nothing but the nodes that give `inner` values, and `last`, may read the elements of those. */
static bool check_private(Values inner, const Node *last, const Value *may_be_output, Error *why)
{
    EACH (value, inner) {
        EACH_USE (use, *value) {
            const Node *node = use->node;
            if (!node && *value != may_be_output)
                return fail(why, "'%s' is also a graph output", (*value)->name);
            if (node && node != last && !op_is(node->op, READS_SHAPE_ONLY) &&
                !contains(inner, output(node, 0)))
                return fail(why, "'%s' is also read by %s '%s'", (*value)->name, node->type,
                            node_label(node));
        }
    }
    return true;
}

static bool check_precision(Values values, Dtype dtype, Error *why)
{
    EACH (value, values)
        if ((*value)->type.dtype != BOOL && !keeps_precision((*value)->type.dtype, dtype))
            return fail(why, "'%s' is rounded to %s, and the KV cache is %s", (*value)->name,
                        dtype_name((*value)->type.dtype), dtype_name(dtype));
    return true;
}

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
    if (dim_is_number(dims[KV_LENGTH_AXIS]))
        return fail(why, "the KV cache '%s' has a fixed length", cache->past->name);
    if (!is_count(dims[KV_HEADS_AXIS], MOST_HEADS) || !is_count(dims[KV_SIZE_AXIS], LARGEST_HEAD))
        return fail(why, "the head count and head size of the KV cache '%s' are not known",
                    cache->past->name);
    if (sole_reader(cache->past) != cache->present->producer)
        return fail(why, "the KV cache '%s' is also read elsewhere", cache->past->name);
    return true;
}

/* The cache behind an operand that is `Concat(past, new)`, perhaps repeated and scaled. */
static bool find_concat_cache(const Decoder *decoder, Value *operand, Arena *arena,
                              LayerCache *cache, Error *why)
{
    Values sources = find_linear_sources(decoder, operand, NO_DTYPE, arena);
    Value *present = sources.at[sources.count - 1];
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

static bool check_cache_read(const Decoder *decoder, const Layer *layer, bool of_keys, Arena *arena,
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
    return check_private(read.path, reader, read.cache, why) &&
           check_precision(read.path, layer->dtype, why);
}

static bool find_layer_caches(const Decoder *decoder, Arena *arena, Layer *layer, Error *why)
{
    const Attention *attention = layer->attention;
    const Node *node = attention->node;
    if (attention->qk_matmul || !input(node, ATTENTION_PAST_KEY))
        return find_concat_cache(decoder, attention->key, arena, &layer->keys, why) &&
               find_concat_cache(decoder, attention->value, arena, &layer->values, why);
    layer->keys = (LayerCache){.past = input(node, ATTENTION_PAST_KEY),
                               .present = output(node, 1),
                               .appended = attention->key};
    layer->values = (LayerCache){.past = input(node, ATTENTION_PAST_VALUE),
                                 .present = output(node, 2),
                                 .appended = attention->value};
    layer->query_heads.is_token_major = attention->query->type.rank == 3;
    layer->cache_heads.is_token_major = layer->query_heads.is_token_major;
    return check_cache(&layer->keys, why) && check_cache(&layer->values, why) &&
           check_private((Values){.at = &layer->keys.present, .count = 1}, NULL,
                         layer->keys.present, why) &&
           check_private((Values){.at = &layer->values.present, .count = 1}, NULL,
                         layer->values.present, why);
}

static bool count_heads(const Decoder *decoder, Layer *layer, Error *why)
{
    const Value *past = layer->keys.past, *query = layer->attention->query;
    if (past == layer->values.past || !same_shape(past, layer->values.past) ||
        past->type.dtype != layer->values.past->type.dtype)
        return fail(why, "the keys and values differ in head size or type");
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

/* One score for each head, the same for every row and token. */
static bool find_sinks(const Decoder *decoder, Layer *layer, Arena *arena, Error *why)
{
    Value *sinks = layer->attention->sinks;
    int64_t heads = layer->query_heads.count;
    /* More than one row and token, so that a dependence on either shows. */
    Probe probe = make_probe(decoder, (ProbeSizes){.batch = 2, .new_tokens = 3, .past = 2});
    const Program *program = compile_program(decoder, sinks, arena, why);
    Array all = {0}, each = {.dtype = layer->dtype, .rank = 1, .dims = {heads}};
    bool ok = program && !sources_of(&decoder->flow, sinks) &&
              run_program(program, &probe, &all) == EVALUATED &&
              all.count == probe.sizes[ROLE_BATCH] * heads * probe.sizes[ROLE_SEQUENCE] &&
              keeps_precision(all.dtype, layer->dtype) && array_allocate(&each, heads) == EVALUATED;
    for (int64_t i = 0; ok && i < all.count; i++) {
        int64_t head = i / probe.sizes[ROLE_SEQUENCE] % heads;
        if (i == head * probe.sizes[ROLE_SEQUENCE])
            each.at[head] = all.at[i];
        ok = all.at[i].f == each.at[head].f;
    }
    if (ok)
        layer->sinks = array_to_tensor(&sinks->graph->model->arena, &each);
    array_free(&all);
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
    Dim total = total_length(decoder);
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
    const Node *softmax = attention->node;
    int64_t default_axis = model_opset(softmax->graph->model, "") < 13 ? 1 : -1;
    if (axis_of((Call){.node = softmax}, default_axis) != input(softmax, 0)->type.rank - 1)
        return fail(why, "the Softmax is not over the keys");
    if (!dim_equal(element_count(output(attention->result_node, 0)),
                   element_count(attention->query)))
        return fail(why, "the attention's result does not have the shape of its queries");
    return check_private(attention->scores, attention->result_node, NULL, why) &&
           check_precision(attention->scores, layer->dtype, why);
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
