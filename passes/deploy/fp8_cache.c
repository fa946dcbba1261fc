/* The cache holds clamp(x / scale, -448, 448) as E4M3, with one scale for each layer's keys and one
 * for its values. */
#include "passes/passes.h"

#include "attention/decoder.h"
#include "engine/build.h"
#include "engine/opset.h"

enum { FP8_OPSET = 19 };

static bool check_scale_count(const ScaleList *list, size_t layers, Error *err)
{
    return list->scales.count == layers ||
           fail(err, "%s has %zu scales, but the model has %zu layers", list->where,
                list->scales.count, layers);
}

static bool can_quantize(Rewriter *rw, bool *is_measured)
{
    const Node *gqa = rw->root;
    if (gqa->op != OP_GroupQueryAttention)
        return decline(rw, "its attention is not a GroupQueryAttention");
    if (input(gqa, GQA_KEY_SCALE))
        return already_done(rw);
    for (int i = 0; i < 2; i++) {
        const Value *past = input(gqa, GQA_PAST_KEY + i), *present = output(gqa, 1 + i);
        if (!past || !past->as_input || past->tensor || sole_reader(past) != gqa || !present ||
            !is_graph_output(present) || present->uses->next)
            return decline(rw, "its cache is not an input and an output that nothing else reads");
        *is_measured |= past->uses->next != NULL;
    }
    GqaForm form = gqa_form(gqa);
    form.has_fp8_cache = true;
    return supports(rw, CAN_FP8_CACHE, form.dtype) && supports_all(rw, gqa_needs(form));
}

static void quantize_layer(Rewriter *rw, const double scales[2])
{
    Node *gqa = rw->root;
    for (int i = 0; i < 2; i++) {
        Arena *arena = &rw->model->arena;
        const float *scale = arena_copy(arena, &(float){(float)scales[i]}, 1, sizeof(float));
        set_input(gqa, GQA_KEY_SCALE + i,
                  emit_weight(rw, i ? "v_scale" : "k_scale",
                              tensor_in_memory(arena, F32, 1, (int64_t[]){1}, scale)));
        declare_dtype(input(gqa, GQA_PAST_KEY + i), F8E4M3);
        declare_dtype(output(gqa, 1 + i), F8E4M3);
    }
    set_attr(gqa, (Attr)TEXT(k_quant_type, "PER_TENSOR"));
    set_attr(gqa, (Attr)TEXT(v_quant_type, "PER_TENSOR"));
    set_attr(gqa, (Attr)INT(kv_cache_bit_width, 8));
    rw->tally->taken++;
}

bool quantize_kv_cache(Rewriter *rw)
{
    Attentions attentions = find_decoder(rw->model, rw->arena).attentions;
    const KvScales *given = rw->settings->kv_scales;
    if (given && (!check_scale_count(&given->keys, attentions.count, rw->err) ||
                  !check_scale_count(&given->values, attentions.count, rw->err)))
        return false;
    bool is_measured = false;
    for (size_t i = 0; i < attentions.count; i++) {
        rw->root = attentions.at[i].node;
        rw->layer = (int)i;
        if (can_quantize(rw, &is_measured))
            quantize_layer(rw, (double[]){given ? given->keys.scales.at[i] : 1,
                                          given ? given->values.scales.at[i] : 1});
    }
    if (rw->tally->left.count)
        add_warning(rw->ledger, "fp8-kv-cache leaves %zu of %zu layers: %s", rw->tally->left.count,
                    attentions.count, rw->tally->left.at[0].reason);
    if (rw->tally->taken && !given)
        add_warning(rw->ledger, "fp8-kv-cache uses scales of 1.0, so keys and values beyond 448 "
                                "are clipped; give calibrated ones with --kv-cache-scale-file");
    /* ONNX Runtime 1.30 does not copy a quantized past into a separate present. */

    if (rw->tally->taken)
        add_assumption(rw->ledger, "cache-in-place",
                       "Each present is bound to its past's memory; otherwise an fp8 cache is lost "
                       "between calls, with no error.");
    if (rw->tally->taken && rw->settings->cache_layout != CACHE_STATIC)
        add_warning(rw->ledger, "an fp8 cache gives wrong results unless it is updated in place; "
                                "add static-cache, or bind each present to its past");
    return !is_measured || raise_opset(rw, FP8_OPSET);
}
