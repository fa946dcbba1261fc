/* Builds the GroupQueryAttention that a plan describes. */
#include "passes/attention/gqa_plan.h"

#include "passes/passes.h"
#include "shapes/infer.h"

/* Queries, keys or values as [batch, new, heads * size]. */
static Value *emit_qkv(Rewriter *rw, const Decoder *decoder, const QkvSource *qkv, Heads heads,
                       Dtype dtype)
{
    Dim batch = decoder->sizes[ROLE_BATCH], sequence = decoder->sizes[ROLE_SEQUENCE];
    Value *x = qkv->source;
    if (qkv->head_size) {
        x = emit_reshape(
            rw, x,
            DIMS(batch, dim_of(qkv->width / qkv->head_size), sequence, dim_of(qkv->head_size)));
        x = emit_transpose(rw, x, INTS(0, 2, 1, 3));
    }
    x = emit_reshape(rw, x, DIMS(batch, sequence, dim_of(qkv->width)));

    Int64s columns = {.at = qkv->columns, .count = (size_t)(heads.count * heads.size)};
    bool is_range = true;
    EACH (column, columns)
        is_range &= *column - *columns.at == column - columns.at;
    if (is_range)
        return emit_cast(
            rw, emit_slice(rw, x, 2, *columns.at, *columns.at + (int64_t)columns.count), dtype);
    Value *indices = emit_ints(rw, columns);
    return emit_cast(rw, emit(rw, OP_Gather, IN(x, indices), ATTRS(INT(axis, 2))), dtype);
}

/* Pads the last axis with zeros, or cuts it. */
static Value *emit_with_head_size(Rewriter *rw, Value *x, int64_t from, int64_t to)
{
    if (to <= from)
        return emit_slice(rw, x, KV_SIZE_AXIS, 0, to);
    return APPLY(Pad, x, emit_ints(rw, INTS(0, 0, 0, 0, 0, 0, 0, to - from)));
}

/* The same for each head of [batch, new, heads * size]. */
static Value *emit_resized_heads(Rewriter *rw, Value *x, int64_t heads, int64_t from, int64_t to)
{
    if (from == to)
        return x;
    x = emit_with_head_size(rw, APPLY(Reshape, x, emit_ints(rw, INTS(0, 0, heads, from))), from,
                            to);
    return APPLY(Reshape, x, emit_ints(rw, INTS(0, 0, heads * to)));
}

/* The cache of values, with the keys' head size. A static one is declared so. */
static Value *emit_past_values(Rewriter *rw, const Layer *layer)
{
    int64_t size = layer->cache_heads.size;
    if (layer->value_size == size)
        return layer->values.past;
    if (rw->settings->cache_layout != CACHE_STATIC)
        return emit_with_head_size(rw, layer->values.past, layer->value_size, size);
    declare_size(layer->values.past, KV_SIZE_AXIS, size);
    declare_size(layer->values.present, KV_SIZE_AXIS, size);
    set_input_dim(layer->values.past, KV_SIZE_AXIS, dim_of(size));
    return layer->values.past;
}

/* The operands that stand for keys and values: the new ones and the cache, or else no new ones and
 * the cache that another layer has updated. */
static void emit_keys_and_values(Rewriter *rw, const Decoder *decoder, const GqaPlan *plan,
                                 Value **in)
{
    const Layer *layer = &plan->layer;
    Heads heads = layer->cache_heads, values = heads;
    if (plan->owner) {
        Dims none = DIMS(decoder->sizes[ROLE_BATCH], dim_of(0), dim_of(heads.count * heads.size));
        in[GQA_KEY] = in[GQA_VALUE] =
            emit_cast(rw, APPLY(ConstantOfShape, emit_sizes(rw, none)), layer->dtype);
        in[GQA_PAST_KEY] = layer->keys.present;
        in[GQA_PAST_VALUE] = layer->values.present;
        return;
    }
    values.size = layer->value_size;
    in[GQA_KEY] = emit_qkv(rw, decoder, &plan->key, heads, layer->dtype);
    in[GQA_VALUE] =
        emit_resized_heads(rw, emit_qkv(rw, decoder, &plan->value, values, layer->dtype),
                           heads.count, values.size, heads.size);
    in[GQA_PAST_KEY] = layer->keys.past;
    in[GQA_PAST_VALUE] = emit_past_values(rw, layer);
}

/* seqlens_k, the slot of each row's last token, and total_sequence_length, the longest row's
 * length.
 *
 * In the first call every slot is declared real. Padding comes last, so no real token sees it, and
 * later tokens overwrite it. Declared as padding, those slots would come out as NaN on some
 * runtimes, which would spread in a layer that is not fused. A static cache has no such layer, and
 * is meant for CUDA graph capture, which copying the prompt's length to the device would end. */
static void emit_lengths(Rewriter *rw, const Decoder *decoder, Value **seqlens_k, Value **total)
{
    Value *lengths;
    if (decoder->interface->mask) {
        Value *mask = emit_cast(rw, decoder->interface->mask, I64);
        Value *real = emit_on_axes(rw, OP_ReduceSum, mask, INTS(1), ATTRS(INT(keepdims, 0)));
        lengths = real;
        if (rw->settings->cache_layout != CACHE_STATIC && !has_static_cache(decoder->interface))
            lengths = APPLY(Max, real, emit_sizes(rw, DIMS(decoder->sizes[ROLE_SEQUENCE])));
        *total = emit_size_of(rw, decoder->interface->mask, 1);
    } else {
        *total = emit_size(rw, total_length(decoder));
        Value *batch = emit_sizes(rw, DIMS(decoder->sizes[ROLE_BATCH]));
        lengths = emit(rw, OP_Expand, IN(*total, batch), NO_ATTRS);
    }
    Value *one = emit_scalar(rw, I64, 1);
    *seqlens_k = emit_cast(rw, emit(rw, OP_Sub, IN(lengths, one), NO_ATTRS), I32);
    *total = emit_cast(rw, *total, I32);
}

static Value *emit_table(GqaEmitter *emitter, const char *name, const Tensor *table, Value *stored)
{
    if (stored)
        return stored;
    void **slot = map_slot(&emitter->tables, &table, sizeof(const Tensor *));
    if (!*slot)
        *slot = emit_weight(emitter->rw, name, table);
    return *slot;
}

static Attrs attrs_of(Rewriter *rw, const GqaPlan *plan)
{
    const Layer *layer = &plan->layer;
    double softcap = layer->attention->softcap;
    Attrs attrs = {0};
    PUSH(rw->arena, &attrs, (Attr)INT(num_heads, layer->query_heads.count));
    PUSH(rw->arena, &attrs, (Attr)INT(kv_num_heads, layer->cache_heads.count));
    PUSH(rw->arena, &attrs, (Attr)FLOAT(scale, layer->scale * plan->query.scale));
    if (softcap != 0)
        PUSH(rw->arena, &attrs, (Attr)FLOAT(softcap, softcap));
    if (plan->window)
        PUSH(rw->arena, &attrs, (Attr)INT(local_window_size, plan->window));
    if (plan->tables) {
        PUSH(rw->arena, &attrs, (Attr)INT(do_rotary, 1));
        PUSH(rw->arena, &attrs, (Attr)INT(rotary_interleaved, plan->query.rope.interleaved));
    }
    return attrs;
}

/* From [batch, new, heads * size] to the old result's layout. Clean-up cancels this against the
 * nodes that transpose it back. */
static Value *emit_result(Rewriter *rw, const Decoder *decoder, Value *x, Heads heads,
                          const Value *old)
{
    if (!heads.is_token_major) {
        x = emit_reshape(rw, x,
                         DIMS(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE],
                              dim_of(heads.count), dim_of(heads.size)));
        x = emit_transpose(rw, x, INTS(0, 2, 1, 3));
        x = emit_reshape(rw, x,
                         (Dims){.at = (Dim *)old->type.dims, .count = (size_t)old->type.rank});
    }
    return x;
}

/* Some exporters zero the result of a token that sees nothing: where(empty, 0, result). If that
 * could stand among the masks, it spares all real tokens, and goes with the attention. */
static Value *result_to_replace(const GqaEmitter *emitter, const Layer *layer)
{
    const Decoder *decoder = emitter->decoder;
    Value *result = attention_result(layer->attention);
    const Node *where = sole_reader(result);
    if (!where || where->op != OP_Where || where->graph != result->graph ||
        input(where, 2) != result || !scalar_is(input(where, 1), 0) ||
        !has_shape(result, 4,
                   (Dim[]){decoder->sizes[ROLE_BATCH], dim_of(layer->query_heads.count),
                           decoder->sizes[ROLE_SEQUENCE], dim_of(layer->value_size)}) ||
        !dim_is(last_dim(input(where, 0)), 1) || !same_shape(output(where, 0), result))
        return result;
    Attention guarded = *layer->attention;
    guarded.masks.capacity = guarded.masks.count; /* so that PUSH copies them */
    PUSH(emitter->rw->arena, &guarded.masks,
         (MaskTerm){.mask = input(where, 0), .use = MASK_HIDES, .weight = 1});

    Layer with_guard = *layer;
    with_guard.attention = &guarded;
    int64_t window;
    return check_mask(emitter->masks, &with_guard, &window, &(Error){.message = ""})
               ? output(where, 0)
               : result;
}

Node *emit_gqa_plan(GqaEmitter *emitter, const GqaPlan *plan)
{
    Rewriter *rw = emitter->rw;
    const Decoder *decoder = emitter->decoder;
    const Layer *layer = &plan->layer;
    const RopeTables *tables = plan->tables;
    Value *in[GQA_INPUTS] = {0};
    rw->root = rw->model->graph->first;
    rw->scope = "lengths/";
    emit_lengths(rw, decoder, &in[GQA_SEQLENS_K], &in[GQA_TOTAL_SEQUENCE_LENGTH]);
    rw->scope = NULL;

    rw->root = layer->attention->result_node;
    Value *old = result_to_replace(emitter, layer);
    in[GQA_QUERY] = emit_qkv(rw, decoder, &plan->query, layer->query_heads, layer->dtype);
    emit_keys_and_values(rw, decoder, plan, in);
    /* No position_ids: RoPE depends only on distances, so slot numbers serve. */
    if (tables) {
        in[GQA_COS_CACHE] = emit_table(emitter, "rotary_cos", tables->cos, tables->stored_cos);
        in[GQA_SIN_CACHE] = emit_table(emitter, "rotary_sin", tables->sin, tables->stored_sin);
    }
    if (layer->sinks)
        in[GQA_HEAD_SINK] = emit_weight(rw, "sinks", layer->sinks);
    Node *gqa = emit_node(rw, OP_GroupQueryAttention, (Values){.at = in, .count = GQA_INPUTS},
                          attrs_of(rw, plan), FIRST_OUTPUTS(plan->owner ? 1 : GQA_OUTPUTS));

    Heads heads = layer->query_heads;
    Value *result =
        emit_resized_heads(rw, output(gqa, GQA_RESULT), heads.count, heads.size, layer->value_size);
    heads.size = layer->value_size;
    result = emit_result(rw, decoder, emit_cast(rw, result, old->type.dtype), heads, old);
    if (!plan->owner) {
        Value *values = output(gqa, GQA_PRESENT_VALUE);
        if (in[GQA_PAST_VALUE] != layer->values.past)
            values = emit_with_head_size(rw, values, layer->cache_heads.size, layer->value_size);
        replace(layer->keys.present, output(gqa, GQA_PRESENT_KEY));
        replace(layer->values.present, values);
    }
    replace(old, result);
    return gqa;
}

/* ONNX Runtime takes a GroupQueryAttention for a packed one if it cannot infer the rank of the
 * values. It then gives the result another width, and refuses the model. */
static bool declare_values(Rewriter *rw)
{
    static const DeclaredDim any[] = {{.size = -1}, {.size = -1}, {.size = -1}};
    Value *values = rw->root->op == OP_GroupQueryAttention ? input(rw->root, GQA_VALUE) : NULL;
    if (!values || !values->producer || !values->type.dtype ||
        (values->described && values->described->rank != UNKNOWN_RANK))
        return false;
    Declaration declared = {.dtype = values->type.dtype, .rank = COUNT(any), .dims = any};
    values->described = arena_copy(&rw->model->arena, &declared, 1, sizeof declared);
    return false; /* nothing is rewritten */
}

bool declare_gqa_value_ranks(Rewriter *rw)
{
    apply_rule(rw, declare_values);
    return true;
}
