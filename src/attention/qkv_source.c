#include "attention/qkv_source.h"

#include "shapes/infer.h"

typedef struct Fit {
    const Trace *trace;
    Heads heads;
    int64_t batch, sequence;
    Feed *feed;
} Fit;

static const Form *form_of(const Fit *fit, int64_t token, int64_t head, int64_t d)
{
    int64_t row = token / fit->sequence, position = token % fit->sequence;
    int64_t vector = fit->heads.by_token
                         ? token * fit->heads.count + head
                         : (row * fit->heads.count + head) * fit->sequence + position;
    return form_at(fit->trace, vector * fit->heads.size + d);
}

static int64_t source_index(const Fit *fit, int64_t token, int64_t column)
{
    const Feed *feed = fit->feed;
    if (!feed->head_size)
        return token * feed->width + column;
    return token / fit->sequence * fit->sequence * feed->width +
           (column / feed->head_size * fit->sequence + token % fit->sequence) * feed->head_size +
           column % feed->head_size;
}

/* The column of token 0 that an element of the source is, if it is one. */
static int64_t source_column(const Fit *fit, int64_t index)
{
    int64_t size = fit->feed->head_size;
    return size ? index / size / fit->sequence * size + index % size : index;
}

/* The summand that reads the earlier (0) or later (1) element of the source. */
static Summand summand_of(const Form *form, int which)
{
    return form->summands[which ^ (form->summands[0].index > form->summands[1].index)];
}

static int64_t pair_member(const Rotation *rotation, int64_t pair, int which)
{
    return rotation->interleaved ? 2 * pair + which : pair + which * rotation->pairs;
}

/* Reads the rotation off the first head of the first token. */
static bool guess_rotation(const Fit *fit, Arena *arena)
{
    Rotation *rotation = &fit->feed->rotation;
    int64_t width = 0;
    while (width < fit->heads.size && form_of(fit, 0, 0, width)->count == 2)
        width++;
    *rotation = (Rotation){width / 2};
    fit->feed->scale = form_of(fit, 0, 0, 0)->summands[0].coefficient;
    if (width < 2)
        return width == 0;

    Summand cos = summand_of(form_of(fit, 0, 0, 0), 0), sin = summand_of(form_of(fit, 0, 0, 0), 1);
    if (!cos.factor || !sin.factor)
        return false;
    fit->feed->scale = cos.coefficient;
    rotation->interleaved = summand_of(form_of(fit, 0, 0, 1), 0).index == cos.index;
    rotation->sin_sign = sin.coefficient == cos.coefficient ? -1 : 1;
    rotation->cos = fit->trace->factors[cos.factor - 1];
    rotation->sin = fit->trace->factors[sin.factor - 1];
    /* With one token to a row, the step from row to row gives the width. */
    const Form *next = form_of(fit, MIN(1, fit->batch * fit->sequence - 1), 0, 0);
    int64_t cos_step = summand_of(next, 0).factor_index - cos.factor_index;
    int64_t sin_step = summand_of(next, 1).factor_index - sin.factor_index;
    rotation->cos_width = cos_step ? cos_step : fit->trace->factor_counts[cos.factor - 1];
    rotation->sin_width = sin_step ? sin_step : fit->trace->factor_counts[sin.factor - 1];

    rotation->cos_columns = NEW(arena, int64_t, (size_t)width);
    rotation->sin_columns = NEW(arena, int64_t, (size_t)width);
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        for (int which = 0; which < 2; which++) {
            const Form *form = form_of(fit, 0, 0, pair_member(rotation, pair, which));
            rotation->cos_columns[2 * pair + which] = summand_of(form, which).factor_index;
            rotation->sin_columns[2 * pair + which] = summand_of(form, !which).factor_index;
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
    const Feed *feed = fit->feed;
    const Rotation *rotation = &feed->rotation;
    int64_t *columns = feed->columns + head * fit->heads.size;
    for (int64_t d = 0; d < fit->heads.size; d++) {
        const Form *form = form_of(fit, token, head, d);
        bool is_rotated = d < 2 * rotation->pairs;
        int which = is_rotated && (rotation->interleaved ? d % 2 : d >= rotation->pairs);
        Summand own = is_rotated ? summand_of(form, which) : form->summands[0];
        if (token == 0)
            columns[d] = source_column(fit, own.index);
        if (form->count != 1 + is_rotated || own.coefficient != feed->scale ||
            (!is_rotated && own.factor) || columns[d] >= feed->width ||
            own.index != source_index(fit, token, columns[d]))
            return false;
        if (!is_rotated)
            continue;
        int64_t pair = rotation->interleaved ? d / 2 : d % rotation->pairs;
        Summand other = summand_of(form, !which);
        const Form *partner = form_of(fit, token, head, pair_member(rotation, pair, !which));
        if (other.index != summand_of(partner, !which).index ||
            other.coefficient != feed->scale * rotation->sin_sign * (which ? 1 : -1) ||
            !uses_angle(fit, own, rotation->cos, token, rotation->cos_width,
                        rotation->cos_columns[2 * pair + which]) ||
            !uses_angle(fit, other, rotation->sin, token, rotation->sin_width,
                        rotation->sin_columns[2 * pair + which]))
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

static bool fit_feed(const Trace *trace, Heads heads, unsigned freedom, Arena *arena, Feed *feed)
{
    Fit fit = {trace, heads, trace->sizes[ROLE_BATCH], trace->sizes[ROLE_SEQUENCE], feed};
    if (trace->result.count != fit.batch * fit.sequence * heads.count * heads.size ||
        !guess_rotation(&fit, arena) || (feed->rotation.pairs && !(freedom & MAY_ROTATE)) ||
        !(freedom & MAY_SCALE ? feed->scale > 0 : feed->scale == 1))
        return false;
    feed->head_size = 0;
    if (fits_everywhere(&fit))
        return true;
    feed->head_size = trace->source.dims[trace->source.rank - 1];
    return feed->width % feed->head_size == 0 && fits_everywhere(&fit);
}

bool find_feed(const Decoder *decoder, Value *value, Heads heads, Dtype precision, unsigned freedom,
               Arena *arena, Feed *feed)
{
    Values cuts = find_cuts(decoder, value, precision, arena);
    Dim tokens = dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE]);
    *feed = (Feed){.columns = NEW(arena, int64_t, (size_t)(heads.count * heads.size))};
    bool fits = false;
    while (!fits && cuts.count) {
        feed->source = cuts.at[--cuts.count];
        Dim width = dim_div(element_count(feed->source), tokens);
        if (!dim_is_number(width) || feed->source->type.rank < 2)
            continue;
        feed->width = width.constant;
        Trace trace;
        fits = trace_between(decoder, feed->source, value, &trace) &&
               fit_feed(&trace, heads, freedom, arena, feed);
        trace_free(&trace);
    }
    return fits;
}

/* Which matrix of the operand the product uses for a row and head; -1 if there is none. */
static int64_t matrix_for(const Trace *trace, const Node *product, int64_t row, int64_t head,
                          int64_t heads)
{
    Array operand = trace->result, result;
    if (!product) {
        bool is_grouped = operand.rank == 4 && heads % operand.dims[1] == 0 &&
                          operand.dims[0] == trace->sizes[ROLE_BATCH];
        return is_grouped ? row * operand.dims[1] + head / (heads / operand.dims[1]) : -1;
    }
    int64_t strides[MAX_RANK], sequence = trace->sizes[ROLE_SEQUENCE];
    if (!array_of_shape(&result, &output(product, 0)->type, trace->sizes) || result.rank < 2)
        return -1;
    int64_t rows = result.dims[result.rank - 2];
    operand.rank -= 2;
    result.rank -= 2;
    if (rows == 0 || rows % sequence || !broadcast_strides(&operand, &result, strides))
        return -1;
    return strided_offset(&result, strides, (row * heads + head) * sequence / rows);
}

static bool fit_cache_read(const Trace *trace, const Node *product, bool turned, int64_t heads,
                           double *scale)
{
    const Array *cache = &trace->source, *operand = &trace->result;
    if (cache->rank != 4 || cache->dims[0] != trace->sizes[ROLE_BATCH] || operand->rank < 2 ||
        heads % cache->dims[1])
        return false;
    int64_t total = cache->dims[2], size = cache->dims[3];
    if (operand->dims[operand->rank - 1] != (turned ? total : size) ||
        operand->dims[operand->rank - 2] != (turned ? size : total))
        return false;
    *scale = form_at(trace, 0)->summands[0].coefficient;
    for (int64_t at = 0; at < cache->dims[0] * heads; at++) {
        int64_t matrix = matrix_for(trace, product, at / heads, at % heads, heads);
        int64_t shared = at / (heads / cache->dims[1]);
        for (int64_t i = 0; matrix >= 0 && i < total * size; i++) {
            const Form *form =
                form_at(trace, matrix * total * size + (turned ? i % size * total + i / size : i));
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

bool find_cache_read(const Decoder *decoder, Value *value, const Node *product, bool turned,
                     int64_t query_heads, Arena *arena, CacheRead *read)
{
    /* The caller checks the casts on the path, once it knows the cache's type. */
    read->path = find_cuts(decoder, value, NO_DTYPE, arena);
    read->cache = read->path.at[read->path.count - 1];
    Trace trace;
    bool fits = trace_between(decoder, read->cache, value, &trace) &&
                fit_cache_read(&trace, product, turned, query_heads, &read->scale);
    trace_free(&trace);
    return fits;
}
