/* A QkvSource is guessed from the first elements of a trace, and then checked against all of it.
 * Take the trace of rotate_half from trace.h, for the first head of the first token:
 *
 *     result[0] = cos[0] x[0] - sin[0] x[2]
 *     result[1] = cos[1] x[1] - sin[1] x[3]
 *     result[2] = cos[2] x[2] + sin[2] x[0]
 *     result[3] = cos[3] x[3] + sin[3] x[1]
 *
 * Four channels have two summands, so there are 2 pairs. Channels 0 and 1 read different elements,
 * so they are no pair, and the RoPE is not interleaved. In channel 0, the factor of the earlier
 * element is the cosine, and the minus before the other gives sin_sign = 1. The pairs are channels
 * (0, 2) and (1, 3), which gives cos_columns = sin_columns = {0, 2, 1, 3}.
 *
 * "Cosine" and "sine" are only roles here. rope_check.h finds out whether the numbers are such. */
#include "attention/qkv_source.h"

#include "shapes/infer.h"

/* The members of a pair, (a, b). Of the two, a comes first in the source. */
enum { FIRST, SECOND, MEMBERS };

/* A trace, and the description that is being fitted to it. Tokens are counted through all rows. */
typedef struct Fit {
    const Trace *trace;
    Heads heads;
    int64_t batch, new_tokens;
    QkvSource *qkv;
} Fit;

static const LinearSum *sum_for(const Fit *fit, int64_t token, int64_t head, int64_t channel)
{
    int64_t row = token / fit->new_tokens, token_in_row = token % fit->new_tokens;
    int64_t vector = fit->heads.is_token_major
                         ? token * fit->heads.count + head
                         : (row * fit->heads.count + head) * fit->new_tokens + token_in_row;
    return sum_at(fit->trace, vector * fit->heads.size + channel);
}

/* The flat index of a token's column in the source. */
static int64_t source_index(const Fit *fit, int64_t token, int64_t column)
{
    int64_t width = fit->qkv->width, head_size = fit->qkv->head_size;
    if (head_size == 0)
        return token * width + column;
    int64_t row = token / fit->new_tokens, token_in_row = token % fit->new_tokens;
    int64_t head = column / head_size, channel = column % head_size;
    return row * fit->new_tokens * width + (head * fit->new_tokens + token_in_row) * head_size +
           channel;
}

/* The inverse of source_index() for token 0. An index of another token gives nonsense, which the
 * check then refuses. */
static int64_t source_column(const Fit *fit, int64_t index)
{
    int64_t head_size = fit->qkv->head_size;
    if (head_size == 0)
        return index;
    int64_t head = index / head_size / fit->new_tokens, channel = index % head_size;
    return head * head_size + channel;
}

static int partner_of(int member)
{
    return member == FIRST ? SECOND : FIRST;
}

/* Of a sum over a pair, the summand that reads the given member. */
static Summand summand_of(const LinearSum *sum, int member)
{
    bool is_swapped = sum->summands[0].source_index > sum->summands[1].source_index;
    return sum->summands[is_swapped ? partner_of(member) : member];
}

static int64_t channel_of(const Rope *rope, int64_t pair, int member)
{
    return rope->interleaved ? MEMBERS * pair + member : pair + member * rope->pairs;
}

/* Guessing. */

/* A factor's columns per token, from where two consecutive tokens read it. If they read the same
 * element, it holds one token's columns only. */
static int64_t factor_width(Summand first_token, Summand next_token)
{
    int64_t step = next_token.factor_index - first_token.factor_index;
    return step != 0 ? step : first_token.factor->element_count;
}

/* Each member's own element is multiplied by the cosine, and its partner's by the sine. */
static void guess_factor_columns(const Fit *fit, Rope *rope, Arena *arena)
{
    rope->cos_columns = NEW(arena, int64_t, (size_t)(MEMBERS * rope->pairs));
    rope->sin_columns = NEW(arena, int64_t, (size_t)(MEMBERS * rope->pairs));
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        for (int member = FIRST; member < MEMBERS; member++) {
            const LinearSum *sum = sum_for(fit, 0, 0, channel_of(rope, pair, member));
            int64_t at = MEMBERS * pair + member;
            rope->cos_columns[at] = summand_of(sum, member).factor_index;
            rope->sin_columns[at] = summand_of(sum, partner_of(member)).factor_index;
        }
    }
}

/* Reads both off the first head of the first token. */
static bool guess_scale_and_rope(const Fit *fit, Arena *arena)
{
    Rope *rope = &fit->qkv->rope;
    int64_t rotary_dim = 0;
    while (rotary_dim < fit->heads.size && sum_for(fit, 0, 0, rotary_dim)->count == MEMBERS)
        rotary_dim++;
    *rope = (Rope){.pairs = rotary_dim / MEMBERS};
    const LinearSum *channel_0 = sum_for(fit, 0, 0, 0);
    if (rope->pairs == 0) {
        fit->qkv->scale = channel_0->summands[0].coefficient;
        return rotary_dim == 0;
    }

    /* Channel 0 is scale * (a cos - b sin). */
    Summand cos = summand_of(channel_0, FIRST), sin = summand_of(channel_0, SECOND);
    if (!cos.factor || !sin.factor)
        return false;
    fit->qkv->scale = cos.coefficient;
    rope->sin_sign = sin.coefficient == cos.coefficient ? -1 : 1;
    rope->cos = cos.factor->factor;
    rope->sin = sin.factor->factor;

    const LinearSum *channel_1 = sum_for(fit, 0, 0, 1);
    rope->interleaved = summand_of(channel_1, FIRST).source_index == cos.source_index;

    /* If the model fixes one new token to a row, the next token is in the next row. */
    int64_t next_token = MIN(1, fit->batch * fit->new_tokens - 1);
    const LinearSum *next = sum_for(fit, next_token, 0, 0);
    rope->cos_width = factor_width(cos, summand_of(next, FIRST));
    rope->sin_width = factor_width(sin, summand_of(next, SECOND));
    guess_factor_columns(fit, rope, arena);
    return true;
}

/* Checking. */

/* Whether the summand is multiplied by factor[token][column]. The factor has `width` columns for
 * each token of the batch, or for each token of one row that stands for all. */
static bool reads_factor_at(const Fit *fit, Summand summand, Factor factor, int64_t width,
                            int64_t token, int64_t column)
{
    if (!summand.factor || !same_factor(summand.factor->factor, factor) || column >= width)
        return false;
    int64_t per_row = fit->new_tokens * width;
    if (summand.factor->element_count == per_row)
        return summand.factor_index == token % fit->new_tokens * width + column;
    return summand.factor->element_count == fit->batch * per_row &&
           summand.factor_index == token * width + column;
}

/* Whether the summand is the scale times the token's element in the channel's column. Token 0 tells
 * which column that is. */
static bool fits_own_element(const Fit *fit, Summand own, int64_t token, int64_t head,
                             int64_t channel)
{
    const QkvSource *qkv = fit->qkv;
    int64_t *column = &qkv->columns[head * fit->heads.size + channel];
    if (token == 0)
        *column = source_column(fit, own.source_index);
    return own.coefficient == qkv->scale && *column < qkv->width &&
           own.source_index == source_index(fit, token, *column);
}

/* scale * x */
static bool fits_plain_channel(const Fit *fit, int64_t token, int64_t head, int64_t channel)
{
    const LinearSum *sum = sum_for(fit, token, head, channel);
    return sum->count == 1 && !sum->summands[0].factor &&
           fits_own_element(fit, sum->summands[0], token, head, channel);
}

/* scale * (a cos - b sin) for the first member, and scale * (b cos + a sin) for the second. */
static bool fits_rope_channel(const Fit *fit, int64_t token, int64_t head, int64_t pair, int member)
{
    const Rope *rope = &fit->qkv->rope;
    int partner = partner_of(member);
    int64_t channel = channel_of(rope, pair, member), at = MEMBERS * pair + member;
    const LinearSum *sum = sum_for(fit, token, head, channel);
    if (sum->count != MEMBERS)
        return false;

    Summand own = summand_of(sum, member);
    if (!fits_own_element(fit, own, token, head, channel) ||
        !reads_factor_at(fit, own, rope->cos, rope->cos_width, token, rope->cos_columns[at]))
        return false;

    Summand other = summand_of(sum, partner);
    const LinearSum *partners_sum = sum_for(fit, token, head, channel_of(rope, pair, partner));
    double sign = member == FIRST ? -rope->sin_sign : rope->sin_sign;
    return other.source_index == summand_of(partners_sum, partner).source_index &&
           other.coefficient == fit->qkv->scale * sign &&
           reads_factor_at(fit, other, rope->sin, rope->sin_width, token, rope->sin_columns[at]);
}

static bool fits_head(const Fit *fit, int64_t token, int64_t head)
{
    int64_t pairs = fit->qkv->rope.pairs;
    for (int64_t pair = 0; pair < pairs; pair++)
        if (!fits_rope_channel(fit, token, head, pair, FIRST) ||
            !fits_rope_channel(fit, token, head, pair, SECOND))
            return false;
    for (int64_t channel = MEMBERS * pairs; channel < fit->heads.size; channel++)
        if (!fits_plain_channel(fit, token, head, channel))
            return false;
    return true;
}

static bool fits_everywhere(const Fit *fit)
{
    for (int64_t token = 0; token < fit->batch * fit->new_tokens; token++)
        for (int64_t head = 0; head < fit->heads.count; head++)
            if (!fits_head(fit, token, head))
                return false;
    return true;
}

static bool is_allowed(const QkvSource *qkv, unsigned freedom)
{
    if (qkv->rope.pairs > 0 && !(freedom & MAY_APPLY_ROPE))
        return false;
    return freedom & MAY_SCALE ? qkv->scale > 0 : qkv->scale == 1;
}

/* Completes a QkvSource whose source and width are set. */
static bool fit_to_trace(const Trace *trace, Heads heads, unsigned freedom, Arena *arena,
                         QkvSource *qkv)
{
    Fit fit = {.trace = trace,
               .heads = heads,
               .batch = trace->probe.sizes[ROLE_BATCH],
               .new_tokens = trace->probe.sizes[ROLE_SEQUENCE],
               .qkv = qkv};
    if (trace->result.count != fit.batch * fit.new_tokens * heads.count * heads.size ||
        !guess_scale_and_rope(&fit, arena) || !is_allowed(qkv, freedom))
        return false;
    /* The source is [batch, new, width], or else [batch, heads, new, size]. */
    qkv->head_size = 0;
    if (fits_everywhere(&fit))
        return true;
    qkv->head_size = trace->source.dims[trace->source.rank - 1];
    return qkv->width % qkv->head_size == 0 && fits_everywhere(&fit);
}

bool find_qkv_source(const Decoder *decoder, Value *value, Heads heads, Dtype precision,
                     unsigned freedom, Arena *arena, QkvSource *qkv)
{
    Values sources = find_linear_sources(decoder, value, precision, arena);
    Dim tokens = dim_mul(decoder->sizes[ROLE_BATCH], decoder->sizes[ROLE_SEQUENCE]);
    *qkv = (QkvSource){.columns = NEW(arena, int64_t, (size_t)(heads.count * heads.size))};
    /* The earliest comes last. It is the best, since all nodes after the source are fused away. */
    for (size_t i = sources.count; i > 0; i--) {
        qkv->source = sources.at[i - 1];
        Dim width = dim_div(element_count(qkv->source), tokens);
        if (!dim_is_number(width) || qkv->source->type.rank < 2)
            continue;
        qkv->width = width.constant;
        Trace trace;
        bool fits = trace_between(decoder, qkv->source, value, &trace) &&
                    fit_to_trace(&trace, heads, freedom, arena, qkv);
        trace_free(&trace);
        if (fits)
            return true;
    }
    return false;
}
