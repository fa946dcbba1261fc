/* The cache holds clamp(x / scale, -448, 448) as E4M3, with one scale for each layer's keys and one
 * for its values. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "engine/opset.h"

static bool check_scale_count(const ScaleList *list, size_t layers, Error *err)
{
    return list->scales.count == layers ||
           fail(err, "%s has %zu scale%s, but the model has %zu layer%s", list->where,
                list->scales.count, plural(list->scales.count), layers, plural(layers));
}

static bool can_quantize(Rewriter *rw)
{
    const Node *gqa = rw->root;
    if (gqa->op != OP_GroupQueryAttention)
        return decline_as_consequence(rw, "the attention is not a GroupQueryAttention");
    for (int i = GQA_PAST_KEY; i <= GQA_PAST_VALUE; i++) {
        const State *cache = cache_updated_by(gqa, i);
        if (!cache || cache->input->tensor || sole_reader(cache->input) != gqa ||
            present_of(cache)->uses->next)
            return decline(
                rw, "the KV cache is not a graph input and output that only the attention reads");
    }
    GqaForm form = gqa_form(gqa);
    form.has_fp8_cache = true;
    return supports(rw, CAN_FP8_CACHE, form.dtype) && supports_all(rw, gqa_needs(form));
}

static void quantize_cache(Rewriter *rw, int past_index, int scale_index, const char *name,
                           double scale)
{
    Node *gqa = rw->root;
    Arena *arena = &rw->model->arena;
    const float *element = arena_copy(arena, &(float){(float)scale}, 1, sizeof(float));
    set_input(gqa, scale_index,
              emit_weight(rw, name, tensor_in_memory(arena, F32, 1, (int64_t[]){1}, element)));
    const State *cache = cache_updated_by(gqa, past_index);
    declare_dtype(cache->input, F8E4M3);
    declare_dtype(present_of(cache), F8E4M3);
}

static void quantize_layer(Rewriter *rw)
{
    Node *gqa = rw->root;
    const KvScales *given = rw->settings->kv_scales;
    quantize_cache(rw, GQA_PAST_KEY, GQA_KEY_SCALE, "k_scale",
                   given ? given->keys.scales.at[rw->layer] : 1);
    quantize_cache(rw, GQA_PAST_VALUE, GQA_VALUE_SCALE, "v_scale",
                   given ? given->values.scales.at[rw->layer] : 1);
    set_attr(gqa, (Attr)TEXT(k_quant_type, "PER_TENSOR"));
    set_attr(gqa, (Attr)TEXT(v_quant_type, "PER_TENSOR"));
    set_attr(gqa, (Attr)INT(kv_cache_bit_width, 8));
}

static void warn_of_pitfalls(Rewriter *rw, bool has_growing_cache)
{
    if (!rw->settings->kv_scales)
        warn_user(rw, "fp8-kv-cache uses scales of 1.0, so keys and values beyond 448 "
                      "are clipped; give calibrated ones with --kv-cache-scale-file");
    /* ONNX Runtime 1.30 does not copy a quantized past into a separate present. */
    assume(rw, "cache-in-place",
           "Bind each present output to the memory of its past input. Otherwise the fp8 KV cache "
           "is lost between calls, without an error.");
    if (has_growing_cache)
        warn_user(rw, "an fp8 KV cache gives wrong results unless it is updated in place; add "
                      "static-cache, or bind each present output to the memory of its past input");
}

/* Shape takes fp8 only from OPSET_WITH_FP8 on. */
static bool has_shape_reader(const Node *gqa)
{
    return input(gqa, GQA_PAST_KEY)->uses->next || input(gqa, GQA_PAST_VALUE)->uses->next;
}

bool quantize_kv_cache(Rewriter *rw)
{
    Attentions attentions = find_decoder(rw->model, rw->arena).attentions;
    const KvScales *given = rw->settings->kv_scales;
    if (given && (!check_scale_count(&given->keys, attentions.count, rw->err) ||
                  !check_scale_count(&given->values, attentions.count, rw->err)))
        return false;
    size_t taken = 0, left = 0;
    bool needs_fp8_opset = false, has_growing_cache = false;
    EACH (attention, attentions) {
        rw->root = attention->node;
        rw->layer = (int)(attention - attentions.at);
        if (rw->root->op == OP_GroupQueryAttention && input(rw->root, GQA_KEY_SCALE)) {
            already_done(rw);
        } else if (can_quantize(rw)) {
            quantize_layer(rw);
            needs_fp8_opset |= has_shape_reader(rw->root);
            has_growing_cache |= gqa_form(rw->root).cache_grows;
            taken++;
        } else {
            left++;
        }
    }
    count_taken(rw, taken);
    if (left)
        warn_of_refusal(rw,
                        arena_printf(rw->arena, "fp8-kv-cache was not applied to %zu of %zu layers",
                                     left, attentions.count));
    if (taken)
        warn_of_pitfalls(rw, has_growing_cache);
    return !needs_fp8_opset || raise_opset(rw, OPSET_WITH_FP8);
}
