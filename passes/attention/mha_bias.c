#include "passes/attention/mha_bias.h"

#include "weights/convert.h"

#include <math.h>

/* It absorbs any score, and stays finite in the kernels that multiply it by log2(e). */
#define LOWEST_BIAS (-1e30)

static bool enlarges_scores(const MaskTerm *term)
{
    const Type *mask = &term->mask->type, *scores = &term->scores->type;
    for (int back = 1; back <= mask->rank; back++)
        if (dim_is(scores->dims[scores->rank - back], 1) &&
            dim_is_number(mask->dims[mask->rank - back]) &&
            !dim_is(mask->dims[mask->rank - back], 1))
            return true;
    return false;
}

bool can_emit_mha_bias(Rewriter *rw, const Attention *attention)
{
    EACH (term, attention->biases)
        if (!term->mask->uses)
            return decline(rw, "its bias is the result of another attention");
    EACH (term, attention->biases)
        if (term->mask->type.rank == UNKNOWN_RANK ||
            term->mask->type.rank > term->scores->type.rank)
            return decline(rw, "the mask '%s' is not known to have the rank of the scores, or less",
                           term->mask->name);
    EACH (term, attention->biases)
        if (enlarges_scores(term))
            return decline(rw, "the mask '%s' is larger than the scores", term->mask->name);
    return true;
}

Value *emit_heads_apart(Rewriter *rw, Value *x, int64_t heads)
{
    return APPLY(Reshape, emit_on_axes(rw, OP_Unsqueeze, x, INTS(1), NO_ATTRS),
                 emit_ints(rw, INTS(-1, heads, 0, 0)));
}

static Value *emit_with_four_axes(Rewriter *rw, const MaskTerm *term, int64_t heads)
{
    const Type *type = &term->mask->type;
    if (term->scores->type.rank == 3 && type->rank == 3 && !dim_is(type->dims[0], 1))
        return emit_heads_apart(rw, term->mask, heads);
    int64_t leading[] = {0, 1, 2, 3};
    Int64s axes = {.at = leading, .count = (size_t)(HEAD_AXES - type->rank)};
    return axes.count ? emit_on_axes(rw, OP_Unsqueeze, term->mask, axes, NO_ATTRS) : term->mask;
}

/* That of the widest term, since a small term can vanish beside a large one. */
static Dtype dtype_of_sum(const Attention *attention, Dtype dtype)
{
    EACH (term, attention->biases)
        if (term->use == MASK_ADDS && !keeps_precision(dtype, term->mask->type.dtype))
            return F32;
    return dtype;
}

static Value *emit_sum(Rewriter *rw, const Attention *attention, int64_t heads, Dtype dtype)
{
    Value *sum = NULL;
    for (size_t i = attention->biases.count; i > 0; i--) {
        const MaskTerm *term = &attention->biases.at[i - 1];
        Value *mask = emit_with_four_axes(rw, term, heads);
        if (term->use == MASK_ADDS) {
            mask = emit_times(rw, emit_cast(rw, mask, dtype), term->weight);
            sum = sum ? APPLY(Add, sum, mask) : mask;
            continue;
        }
        Value *kept = sum ? sum : emit_scalar(rw, dtype, 0);
        Value *hidden =
            emit_scalar(rw, dtype, isinf(term->fill) ? term->fill : -largest_float(dtype));
        sum = term->use == MASK_KEEPS ? APPLY(Where, mask, kept, hidden)
                                      : APPLY(Where, mask, hidden, kept);
    }
    return sum;
}

static bool is_at_least(const Value *value, double least)
{
    double number;
    const Node *where = made_by(value, OP_Where);
    if (where)
        return is_at_least(input(where, 1), least) && is_at_least(input(where, 2), least);
    return scalar_of(value, &number) && number >= least;
}

/* Some kernels give NaN where a whole block of keys has -inf. */
static Value *emit_finite(Rewriter *rw, Value *bias, Dtype dtype)
{
    double lowest = fmax(LOWEST_BIAS, -largest_float(dtype));
    return is_at_least(bias, lowest) ? bias
                                     : APPLY(Max, bias, emit_scalar(rw, bias->type.dtype, lowest));
}

static Value *emit_row_maxima(Rewriter *rw, Value *bias)
{
    return emit_on_axes(rw, OP_ReduceMax, bias, INTS(-1), NO_ATTRS);
}

/* Where all keys are hidden, what counts is by how much each one is. A bias keeps that, unless a
 * score is replaced by something that would not absorb it, or is changed again afterwards. */
static bool keeps_hidden_rows(const Attention *attention)
{
    static const double absorbing_fill = -1e9;
    EACH (scores, attention->scores)
        if (made_by(*scores, OP_Max))
            return false;
    EACH (term, attention->biases)
        if (term->use != MASK_ADDS && (term != attention->biases.at || term->fill > absorbing_fill))
            return false;
    return true;
}

MhaBias emit_mha_bias(Rewriter *rw, const Attention *attention, int64_t heads, Dtype dtype)
{
    Dtype wide = dtype_of_sum(attention, dtype);
    MhaBias result = {.bias = emit_sum(rw, attention, heads, wide)};
    if (!result.bias)
        return result;
    if (!keeps_hidden_rows(attention))
        assume(rw, "sees-a-key",
               "Ignore the results for a token from which all keys are hidden, such as padding on "
               "the left.");
    if (attention->zeroes_nan && !is_at_least(result.bias, -largest_float(wide))) {
        Value *has_key =
            APPLY(Greater, emit_row_maxima(rw, result.bias), emit_scalar(rw, wide, -INFINITY));
        result.sees_a_key = emit_transpose(rw, emit_cast(rw, has_key, dtype), INTS(0, 2, 1, 3));
    }
    /* A softmax does not notice a shift, and the keys that matter then lose the least by rounding.
     */
    if (wide != dtype) {
        Value *finite = emit_finite(rw, result.bias, wide);
        result.bias = APPLY(Sub, finite, emit_row_maxima(rw, finite));
    }
    result.bias = emit_cast(rw, emit_finite(rw, result.bias, dtype), dtype);
    return result;
}
