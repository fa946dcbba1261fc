#include "attention/qkv_source.h"

#include "shapes/infer.h"

typedef struct Fit {
    const Trace *trace;
    Heads heads;
    int64_t batch, sequence;
    QkvSource *qkv;
} Fit;

static const LinearSum *form_of(const Fit *fit, int64_t token, int64_t head, int64_t d)
{
    int64_t row = token / fit->sequence, position = token % fit->sequence;
    int64_t vector = fit->heads.by_token
                         ? token * fit->heads.count + head
                         : (row * fit->heads.count + head) * fit->sequence + position;
    return sum_at(fit->trace, vector * fit->heads.size + d);
}

static int64_t source_index(const Fit *fit, int64_t token, int64_t column)
{
    const QkvSource *qkv = fit->qkv;
    if (!qkv->head_size)
        return token * qkv->width + column;
    return token / fit->sequence * fit->sequence * qkv->width +
           (column / qkv->head_size * fit->sequence + token % fit->sequence) * qkv->head_size +
           column % qkv->head_size;
}

/* The column of token 0 that an element of the source is, if it is one. */
static int64_t source_column(const Fit *fit, int64_t index)
{
    int64_t size = fit->qkv->head_size;
    return size ? index / size / fit->sequence * size + index % size : index;
}

/* The summand that reads the earlier (0) or later (1) element of the source. */
static Summand summand_of(const LinearSum *form, int which)
{
    return form->summands[which ^ (form->summands[0].index > form->summands[1].index)];
}

static int64_t pair_member(const Rope *rope, int64_t pair, int which)
{
    return rope->interleaved ? 2 * pair + which : pair + which * rope->pairs;
}

/* Reads the rotation off the first head of the first token. */
static bool guess_rope(const Fit *fit, Arena *arena)
{
    Rope *rope = &fit->qkv->rope;
    int64_t width = 0;
    while (width < fit->heads.size && form_of(fit, 0, 0, width)->count == 2)
        width++;
    *rope = (Rope){.pairs = width / 2};
    fit->qkv->scale = form_of(fit, 0, 0, 0)->summands[0].coefficient;
    if (width < 2)
        return width == 0;

    Summand cos = summand_of(form_of(fit, 0, 0, 0), 0), sin = summand_of(form_of(fit, 0, 0, 0), 1);
    if (!cos.factor || !sin.factor)
        return false;
    fit->qkv->scale = cos.coefficient;
    rope->interleaved = summand_of(form_of(fit, 0, 0, 1), 0).index == cos.index;
    rope->sin_sign = sin.coefficient == cos.coefficient ? -1 : 1;
    rope->cos = fit->trace->factors[cos.factor - 1];
    rope->sin = fit->trace->factors[sin.factor - 1];
    /* With one token to a row, the step from row to row gives the width. */
    const LinearSum *next = form_of(fit, MIN(1, fit->batch * fit->sequence - 1), 0, 0);
    int64_t cos_step = summand_of(next, 0).factor_index - cos.factor_index;
    int64_t sin_step = summand_of(next, 1).factor_index - sin.factor_index;
    rope->cos_width = cos_step ? cos_step : fit->trace->factor_counts[cos.factor - 1];
    rope->sin_width = sin_step ? sin_step : fit->trace->factor_counts[sin.factor - 1];

    rope->cos_columns = NEW(arena, int64_t, (size_t)width);
    rope->sin_columns = NEW(arena, int64_t, (size_t)width);
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        for (int which = 0; which < 2; which++) {
            const LinearSum *form = form_of(fit, 0, 0, pair_member(rope, pair, which));
            rope->cos_columns[2 * pair + which] = summand_of(form, which).factor_index;
            rope->sin_columns[2 * pair + which] = summand_of(form, !which).factor_index;
        }
    }
    return true;
}

static bool uses_angle(const Fit *fit, Summand summand, Factor factor, int64_t token, int64_t width,
                       int64_t column)
{
    if (!summand.factor || column >= width)
        return false;
    Factor own = fit->trace->factors[summand.factor - 1];
    int64_t count = fit->trace->factor_counts[summand.factor - 1];
    bool is_shared_by_rows = count == fit->sequence * width;
    return own.value == factor.value && own.rows == factor.rows &&
           (is_shared_by_rows || count == fit->batch * fit->sequence * width) &&
           summand.factor_index ==
               (is_shared_by_rows ? token % fit->sequence : token) * width + column;
}

/* Checks one head of one token against the feed. Token 0 tells the columns. */
static bool fits_head(const Fit *fit, int64_t token, int64_t head)
{
    const QkvSource *qkv = fit->qkv;
    const Rope *rope = &qkv->rope;
    int64_t *columns = qkv->columns + head * fit->heads.size;
    for (int64_t d = 0; d < fit->heads.size; d++) {
        const LinearSum *form = form_of(fit, token, head, d);
        bool is_rotated = d < 2 * rope->pairs;
        int which = is_rotated && (rope->interleaved ? d % 2 : d >= rope->pairs);
        Summand own = is_rotated ? summand_of(form, which) : form->summands[0];
        if (token == 0)
            columns[d] = source_column(fit, own.index);
        if (form->count != 1 + is_rotated || own.coefficient != qkv->scale ||
            (!is_rotated && own.factor) || columns[d] >= qkv->width ||
            own.index != source_index(fit, token, columns[d]))
            return false;
        if (!is_rotated)
            continue;
        int64_t pair = rope->interleaved ? d / 2 : d % rope->pairs;
        Summand other = summand_of(form, !which);
        const LinearSum *partner = form_of(fit, token, head, pair_member(rope, pair, !which));
        if (other.index != summand_of(partner, !which).index ||
            other.coefficient != qkv->scale * rope->sin_sign * (which ? 1 : -1) ||
            !uses_angle(fit, own, rope->cos, token, rope->cos_width,
                        rope->cos_columns[2 * pair + which]) ||
            !uses_angle(fit, other, rope->sin, token, rope->sin_width,
                        rope->sin_columns[2 * pair + which]))
            return false;
    }
    return true;
}

static bool fits_everywhere(const Fit *fit)
{
    for (int64_t token = 0; token < fit->batch * fit->sequence; token++)
        for (int64_t head = 0; head < fit->heads.count; head++)
            if (!fits_head(fit, token, head))
                return false;
    return true;
}

static bool fit_feed(const Trace *trace, Heads heads, unsigned freedom, Arena *arena,
                     QkvSource *qkv)
{
    Fit fit = {.trace = trace,
               .heads = heads,
               .batch = trace->sizes[ROLE_BATCH],
               .sequence = trace->sizes[ROLE_SEQUENCE],
               .qkv = qkv};
    if (trace->result.count != fit.batch * fit.sequence * heads.count * heads.size ||
        !guess_rope(&fit, arena) || (qkv->rope.pairs && !(freedom & MAY_APPLY_ROPE)) ||
        !(freedom & MAY_SCALE ? qkv->scale > 0 : qkv->scale == 1))
        return false;
    qkv->head_size = 0;
    if (fits_everywhere(&fit))
        return true;
    qkv->head_size = trace->source.dims[trace->source.rank - 1];
    return qkv->width % qkv->head_size == 0 && fits_everywhere(&fit);
}

bool find_qkv_source(const Decoder *decoder, Value *value, Heads heads, Dtype precision,
                     unsigned freedom, Arena *arena, QkvSource *qkv)
{
    Values cuts = find_linear_sources(decoder, value, precision, arena);
    Dim tokens = dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE]);
    *qkv = (QkvSource){.columns = NEW(arena, int64_t, (size_t)(heads.count * heads.size))};
    bool fits = false;
    while (!fits && cuts.count) {
        qkv->source = cuts.at[--cuts.count];
        Dim width = dim_div(element_count(qkv->source), tokens);
        if (!dim_is_number(width) || qkv->source->type.rank < 2)
            continue;
        qkv->width = width.constant;
        Trace trace;
        fits = trace_between(decoder, qkv->source, value, &trace) &&
               fit_feed(&trace, heads, freedom, arena, qkv);
        trace_free(&trace);
    }
    return fits;
}

/* Which matrix of the operand the product uses for a row and head; -1 if there is none. */
static int64_t matrix_for(const Trace *trace, const Node *matmul, int64_t row, int64_t head,
                          int64_t heads)
{
    Array operand = trace->result, result;
    if (!matmul) {
        bool is_grouped = operand.rank == 4 && heads % operand.dims[1] == 0 &&
                          operand.dims[0] == trace->sizes[ROLE_BATCH];
        return is_grouped ? row * operand.dims[1] + head / (heads / operand.dims[1]) : -1;
    }
    int64_t strides[MAX_RANK], sequence = trace->sizes[ROLE_SEQUENCE];
    if (!array_of_shape(&result, &output(matmul, 0)->type, trace->sizes) || result.rank < 2)
        return -1;
    int64_t rows = result.dims[result.rank - 2];
    operand.rank -= 2;
    result.rank -= 2;
    if (rows == 0 || rows % sequence || !broadcast_strides(&operand, &result, strides))
        return -1;
    return strided_offset(&result, strides, (row * heads + head) * sequence / rows);
}

static bool fit_cache_read(const Trace *trace, const Node *matmul, bool transposed, int64_t heads,
                           double *scale)
{
    const Array *cache = &trace->source, *operand = &trace->result;
    if (cache->rank != 4 || cache->dims[0] != trace->sizes[ROLE_BATCH] || operand->rank < 2 ||
        heads % cache->dims[1])
        return false;
    int64_t total = cache->dims[2], size = cache->dims[3];
    if (operand->dims[operand->rank - 1] != (transposed ? total : size) ||
        operand->dims[operand->rank - 2] != (transposed ? size : total))
        return false;
    *scale = sum_at(trace, 0)->summands[0].coefficient;
    for (int64_t at = 0; at < cache->dims[0] * heads; at++) {
        int64_t matrix = matrix_for(trace, matmul, at / heads, at % heads, heads);
        int64_t shared = at / (heads / cache->dims[1]);
        for (int64_t i = 0; matrix >= 0 && i < total * size; i++) {
            const LinearSum *form = sum_at(
                trace, matrix * total * size + (transposed ? i % size * total + i / size : i));
            if (form->count != 1 || form->summands[0].factor ||
                form->summands[0].coefficient != *scale ||
                form->summands[0].index != shared * total * size + i)
                return false;
        }
        if (matrix < 0)
            return false;
    }
    return *scale > 0;
}

bool find_cache_read(const Decoder *decoder, Value *value, const Node *matmul, bool transposed,
                     int64_t query_heads, Arena *arena, CacheRead *read)
{
    /* The caller checks the casts on the path, once it knows the cache's type. */
    read->path = find_linear_sources(decoder, value, NO_DTYPE, arena);
    read->cache = read->path.at[read->path.count - 1];
    Trace trace;
    bool fits = trace_between(decoder, read->cache, value, &trace) &&
                fit_cache_read(&trace, matmul, transposed, query_heads, &read->scale);
    trace_free(&trace);
    return fits;
}
