/* The quantized weight of a candidate, and the nodes that take its MatMul's place. */
#include "passes/quantize/quantizer.h"

#include "weights/compare.h"

#include <math.h>

static void emit_initializers(Rewriter *rw, const Candidate *candidate, Stored *stored)
{
    static const char *const suffixes[] = {
        [CODES] = "codes", [SCALES] = "scales", [ZERO_POINTS] = "zero_points"};
    const Value *source = stored->original.source;
    const Family *family = stored_form(&rw->model->arena, candidate, stored->quantized);
    for (int i = 0; i < MIN(family->count, (int)COUNT(suffixes)); i++) {
        const char *name = arena_printf(rw->arena, "%s_%s", source->name, suffixes[i]);
        stored->values[i] = emit_weight_beside(source, name, family->members[i]);
    }
}

Stored *store_quantized(Quantizer *quantizer, const Candidate *candidate)
{
    const Matrix *weight = &candidate->weight;
    Rewriter *rw = quantizer->rw;
    const Settings *settings = rw->settings;
    void **first = map_slot(&quantizer->by_source, &weight->source->id, sizeof weight->source->id);
    for (Stored *known = *first; known; known = known->next) {
        bool equal;
        if (known->is_stack != candidate->is_stack)
            continue;
        if (!tensors_equal(known->original.tensor, weight->tensor, &settings->workers, &equal,
                           rw->err))
            return NULL;
        if (equal)
            return known;
    }
    Quantized *quantized =
        quantize_weight(&rw->model->arena, weight_to_round(rw, candidate), weight->source->name,
                        scale_dtype_for(candidate->encoding.format, candidate->dtype),
                        candidate->encoding, &settings->workers, rw->err);
    if (!quantized || !round_by_statistics(rw, candidate, quantized))
        return NULL;
    quantized->role = role_name(&quantizer->roles, rw->root);
    quantized->layer = role_layer(&quantizer->roles, rw->root);
    report_quantized(rw, quantized);

    Stored *stored = NEW(rw->arena, Stored, 1);
    *stored = (Stored){.original = *weight,
                       .quantized = quantized,
                       .is_stack = candidate->is_stack,
                       .next = *first};
    *first = stored;
    PUSH(rw->arena, &quantizer->stored, stored);
    emit_initializers(rw, candidate, stored);
    return stored;
}

/* 0 leaves it to the runtime, which then computes in the type of the activations. */
static int64_t accuracy_level_for(Rewriter *rw, NbitsForm form, const Format *format)
{
    const Settings *settings = rw->settings;
    const Target *target = &settings->target;
    bool is_ours = result_uses(settings, CAN_SPLIT_K, form.dtype);
    /* Our kernels take every type to f32 first. */
    bool is_faster_in_int8 = target_can(target, CAN_NBITS_INT8, is_ours ? F32 : form.dtype);
    if (!may_round_activations(settings)) {
        if (is_faster_in_int8 && format->bits == 8 && !is_ours)
            warn_user(rw, "%s runs int8 weights very slowly unless --accuracy-level is 4",
                      target->provider->name);
        return settings->accuracy_level;
    }
    form.rounds_activations = true;
    bool is_wanted = is_faster_in_int8 || settings->accuracy_level == INT8_ACTIVATIONS;
    return is_wanted && (is_ours || target_has_all(target, nbits_needs(form))) ? INT8_ACTIVATIONS
                                                                               : 0;
}

static Value *emit_matmul_nbits(Rewriter *rw, Value *x, const Stored *stored)
{
    const Quantized *quantized = stored->quantized;
    Encoding encoding = quantized->encoding;
    int64_t n = quantized->weight->dims[0], k = quantized->weight->dims[1];
    Attrs attrs = ATTRS(INT(K, k), INT(N, n), INT(bits, encoding.format->bits),
                        INT(block_size, encoding.block));
    NbitsForm form = {.dtype = quantized->dtype,
                      .k = k,
                      .block_size = encoding.block,
                      .has_outer_scales = stored->original.source->graph != rw->root->graph};
    int64_t level = accuracy_level_for(rw, form, encoding.format);
    if (level)
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, level));
    warn_if_lowered(rw, nbits_needs(form));
    Value *const *in = stored->values;
    return emit(rw, OP_MatMulNBits, IN(x, in[CODES], in[SCALES], in[ZERO_POINTS]), attrs);
}

static Value *emit_matmul(Rewriter *rw, Value *x, const Stored *stored)
{
    const Quantized *quantized = stored->quantized;
    Value *const *in = stored->values;
    if (quantized->encoding.format->kind == AFFINE)
        return emit_matmul_nbits(rw, x, stored);
    if (quantized->encoding.format->kind == MXFP8)
        return emit(rw, OP_MatMulFp8, IN(x, in[CODES], in[SCALES]),
                    ATTRS(INT(block_size, quantized->encoding.block)));
    Value *global_scale = emit_scalar(rw, F32, quantized->global_scale);
    return APPLY(MatMulFp4, x, in[CODES], in[SCALES], global_scale);
}

static Value *emit_matrix_transpose(Rewriter *rw, Value *x, int rank)
{
    Int64s perm = {0};
    for (int i = 0; i < rank - 2; i++)
        PUSH(rw->arena, &perm, i);
    PUSH(rw->arena, &perm, rank - 1);
    PUSH(rw->arena, &perm, rank - 2);
    return emit_transpose(rw, x, perm);
}

/* The result has the weight's leading unit axes, where the input has fewer batch axes. */
static Value *emit_unit_axes(Rewriter *rw, Value *y, const Candidate *candidate)
{
    Int64s axes = {0};
    for (int i = 0; i < candidate->weight.rank - MAX(candidate->x_rank, 2); i++)
        PUSH(rw->arena, &axes, i);
    return axes.count ? emit_on_axes(rw, OP_Unsqueeze, y, axes, NO_ATTRS) : y;
}

/* emit_times() and emit_cast() go by a value's own type, which an activation may lack. These two
 * are told the type, which follows from the weight's. */
static Value *emit_scaled(Rewriter *rw, Value *x, float factor, Dtype dtype)
{
    return factor == 1 ? x : APPLY(Mul, x, emit_scalar(rw, dtype, factor));
}

static Value *emit_converted(Rewriter *rw, Value *x, Dtype from, Dtype to)
{
    return from == to ? x : emit_cast(rw, x, to);
}

bool emit_candidate(Quantizer *quantizer, const Candidate *candidate)
{
    Rewriter *rw = quantizer->rw;
    const Stored *stored = store_quantized(quantizer, candidate);
    if (!stored)
        return false;
    Dtype outer = candidate->weight.tensor->dtype, inner = candidate->dtype;
    /* In f16, the result may be finite only once it is scaled down. */
    bool scales_first = inner == F16 && fabsf(candidate->alpha) < 1;

    Value *x = emit_converted(rw, input(rw->root, 0), outer, inner);
    if (candidate->transposes_x)
        x = emit_matrix_transpose(rw, x, candidate->x_rank);
    if (scales_first)
        x = emit_scaled(rw, x, candidate->alpha, inner);
    Value *y = emit_matmul(rw, x, stored);
    if (!scales_first)
        y = emit_scaled(rw, y, candidate->alpha, inner);
    y = emit_unit_axes(rw, y, candidate);
    if (candidate->beta != 0) {
        Value *bias = emit_converted(rw, view_weight(rw->root).bias, outer, inner);
        y = APPLY(Add, y, emit_scaled(rw, bias, candidate->beta, inner));
    }
    replace(output(rw->root, 0), emit_converted(rw, y, inner, outer));
    return true;
}
