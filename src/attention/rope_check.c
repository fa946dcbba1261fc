#include "attention/rope_check.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

/* Whether a factor depends on the position alone. */

enum {
    /* Of each row. A long prompt is there for its length, and each token costs a run. */
    CHECKED_TOKENS = 8,
    /* A larger threshold is not taken for a batch size. */
    LARGEST_BATCH_THRESHOLD = 64,
    /* Rows get 1, 2 and 0 slots of padding, and then the same again. */
    PADDING_CASES = 3,
    /* Enough new tokens to stand before, at and after a threshold. */
    FEW_TOKENS = 3,
};

/* Left padding that differs from row to row, to catch a factor that takes its positions from
 * another row, or that reads attention_mask without counting real tokens. The last slot is always
 * real. */
static bool pads_on_the_left(const Probe *probe, int64_t row, int64_t slot)
{
    return slot < (row + 1) % PADDING_CASES && slot < probe_total(probe) - 1;
}

/* Row 0 starts at position 0 however long the past is, and the other rows go on from the past. That
 * catches a factor that depends on the largest position in the batch, or on the past's length. */
static int64_t positions_far_apart(const Probe *probe, int64_t row, int64_t slot)
{
    return row == 0 ? slot - probe->sizes[ROLE_PAST] : slot;
}

static int64_t position_of(const RopeFactor *factor, const Probe *probe, int64_t row, int64_t slot)
{
    if (factor->is_counted)
        return counted_start(probe, row) + slot - probe->sizes[ROLE_PAST];
    switch (position_origin(factor->program)) {
    case FROM_POSITIONS: return probe->position(probe, row, slot);
    case FROM_MASK: return tokens_before(probe, row, slot);
    default: return slot;
    }
}

/* Both members of each pair must get the same number. */
static bool token_gets_row(const RopeFactor *factor, const Array *values, int64_t token,
                           const double *table_row)
{
    for (int64_t pair = 0; pair < factor->pairs; pair++)
        for (int member = 0; member < 2; member++)
            if (rope_factor_at(factor, values, token, pair, member) != table_row[pair])
                return false;
    return true;
}

/* Whether the real tokens of a padded call get exactly their positions' rows of the table. A call
 * that is longer than the table is passed over. */
static bool agrees_with_table(const RopeFactor *factor, ProbeSizes sizes)
{
    Probe probe = make_rope_probe(factor, sizes);
    probe.is_padding = factor->takes_padding ? pads_on_the_left : NULL;
    probe.position = positions_far_apart;
    if (probe_total(&probe) > factor->length)
        return true;
    Array values;
    if (!run_rope_factor(factor, &probe, &values))
        return false;

    double *table_row = reallocate(NULL, (size_t)factor->pairs, sizeof *table_row);
    int64_t new_tokens = probe.sizes[ROLE_SEQUENCE];
    bool ok = true;
    for (int64_t row = 0; ok && row < probe.sizes[ROLE_BATCH]; row++) {
        for (int64_t token = 0; ok && token < MIN(new_tokens, CHECKED_TOKENS); token++) {
            int64_t slot = probe.sizes[ROLE_PAST] + token;
            if (probe_pads(&probe, row, slot) && !factor->is_counted)
                continue;
            ok = compute_rope_rows(factor, position_of(factor, &probe, row, slot), 1, table_row) &&
                 token_gets_row(factor, &values, row * new_tokens + token, table_row);
        }
    }
    free(table_row);
    array_free(&values);
    return ok;
}

static bool agrees_on_fixed_probes(const RopeFactor *factor)
{
    enum { SHORT_PAST = 5 };

    /* Catches a factor that confuses rows or tokens, miscounts padding, or gives the two members of
     * a pair different numbers. */
    ProbeSizes prompt = {.batch = PADDING_CASES, .new_tokens = FEW_TOKENS};

    /* Catches one that numbers the new tokens wrongly once the padding is in the KV cache. */
    ProbeSizes short_past = prompt;
    short_past.past = SHORT_PAST;

    /* These catch frequencies that change with the length, at a point that no constant gives
     * away. */
    ProbeSizes half_full = prompt;
    half_full.past = factor->length / 2;
    ProbeSizes full = prompt;
    full.past = MAX(factor->length - make_rope_probe(factor, prompt).sizes[ROLE_SEQUENCE], 0);

    return agrees_with_table(factor, prompt) && agrees_with_table(factor, short_past) &&
           agrees_with_table(factor, half_full) && agrees_with_table(factor, full);
}

/* Takes each size of the call beyond a constant that it might be compared with. */
static bool agrees_around_threshold(const RopeFactor *factor, int64_t threshold)
{
    /* Catches frequencies that switch for the whole call once its last token reaches the threshold,
     * as LongRoPE's do: the other two new tokens are still below it. */
    ProbeSizes crossing = {.batch = 2, .new_tokens = FEW_TOKENS, .past = MAX(threshold - 2, 0)};

    /* Catches a switch on the length of the past alone. */
    ProbeSizes past_beyond = {.batch = 2, .new_tokens = FEW_TOKENS, .past = threshold + 1};

    /* Catches a switch on the number of new tokens. No prompt is longer than a stored table. */
    ProbeSizes prompt_beyond = {.batch = 1, .new_tokens = threshold + 2};
    bool is_table_length = threshold == factor->program->longest_table;

    /* Catches a switch on the batch size, or from some row on. The past holds all the padding. */
    ProbeSizes batch_beyond = {.batch = threshold + 1, .new_tokens = 1, .past = PADDING_CASES - 1};

    return agrees_with_table(factor, crossing) && agrees_with_table(factor, past_beyond) &&
           (is_table_length || agrees_with_table(factor, prompt_beyond)) &&
           (threshold > LARGEST_BATCH_THRESHOLD || agrees_with_table(factor, batch_beyond));
}

bool depends_on_position_only(const RopeFactor *factor)
{
    if (!agrees_on_fixed_probes(factor))
        return false;
    EACH (threshold, factor->program->thresholds)
        if (!agrees_around_threshold(factor, *threshold))
            return false;
    return true;
}

/* Whether the encoding is relative.
 *
 * For one pair, write z(p) = cos + i sin at position p. RoPE has z(p) = A exp(i w p), for some
 * frequency w and an amplitude A that YaRN and others make larger than 1. Neither need be known,
 * because such a z is recognised by
 *
 *     z(p) z(shift) = z(0) z(p + shift)    and    |z(p + shift)| = |z(0)|
 */

typedef struct Encoding {
    const RopeFactor *cos, *sin;
    double epsilon;
} Encoding;

/* The identities are tested for `count` positions p, from `first` on. */
typedef struct ShiftProbe {
    int64_t first, count, shift;
} ShiftProbe;

enum {
    /* Each side of the first identity multiplies two rounded numbers. */
    PHASE_EPSILONS = 4,
    /* The second is tested on squares, which doubles the error. */
    AMPLITUDE_EPSILONS = 8,
    /* Positions that are added to the real one, so that the first rows have some allowance too. */
    POSITION_ALLOWANCE = 4,
};

/* Exports compute w * p in f32, so the angle's error grows with the position: by two epsilons of
 * f32 for each, at a frequency of 1. */
#define ERROR_PER_POSITION 0x1p-22

/* z for `count` positions, [count][pairs], or NULL on failure. The caller frees it. */
static double complex *compute_z(const Encoding *encoding, int64_t first, int64_t count)
{
    size_t size = (size_t)(count * encoding->cos->pairs);
    double *cosines = reallocate(NULL, size, sizeof *cosines);
    double *sines = reallocate(NULL, size, sizeof *sines);
    double complex *z = NULL;
    if (compute_rope_rows(encoding->cos, first, count, cosines) &&
        compute_rope_rows(encoding->sin, first, count, sines)) {
        z = reallocate(NULL, size, sizeof *z);
        for (size_t i = 0; i < size; i++)
            z[i] = cosines[i] + I * sines[i];
    }
    free(cosines);
    free(sines);
    return z;
}

static double squared_magnitude(double complex z)
{
    return creal(z) * creal(z) + cimag(z) * cimag(z);
}

/* Positions beyond the table are passed over. */
static bool identities_hold(const Encoding *encoding, ShiftProbe probe)
{
    int64_t pairs = encoding->cos->pairs, first_shifted = probe.first + probe.shift;
    int64_t count = MIN(probe.count, encoding->cos->length - first_shifted);
    if (probe.first < 0 || count < 1)
        return true;
    double complex *at_zero = compute_z(encoding, 0, 1);
    double complex *at_shift = compute_z(encoding, probe.shift, 1);
    double complex *before = compute_z(encoding, probe.first, count);
    double complex *after = compute_z(encoding, first_shifted, count);

    bool ok = at_zero && at_shift && before && after;
    for (int64_t row = 0; ok && row < count; row++) {
        double tolerance = PHASE_EPSILONS * encoding->epsilon +
                           (double)(first_shifted + row + POSITION_ALLOWANCE) * ERROR_PER_POSITION;
        for (int64_t pair = 0; ok && pair < pairs; pair++) {
            int64_t i = row * pairs + pair;
            double unit = squared_magnitude(at_zero[pair]);
            double complex phase_error = before[i] * at_shift[pair] - at_zero[pair] * after[i];
            double amplitude_error = fabs(squared_magnitude(after[i]) - unit);
            ok = squared_magnitude(phase_error) <= tolerance * tolerance * unit * unit &&
                 amplitude_error <= AMPLITUDE_EPSILONS * encoding->epsilon * unit;
        }
    }
    free(at_zero);
    free(at_shift);
    free(before);
    free(after);
    return ok;
}

static bool holds_at_the_end(const Encoding *encoding)
{
    int64_t length = encoding->cos->length;

    /* Catches positions that are clamped, or rounded to a narrow type, from some point on. */
    ShiftProbe last_step = {.first = length - 2, .count = 1, .shift = 1};

    /* Catches a drift that is too slow to show in one step: the two halves add up to the end. */
    ShiftProbe two_halves = {.first = (length - 1) / 2, .count = 1, .shift = length / 2};

    return identities_hold(encoding, last_step) && identities_hold(encoding, two_halves);
}

/* The positions grow by a quarter each time, so a million of them take some 60 samples. */
static bool holds_at_every_scale(const Encoding *encoding)
{
    for (int64_t position = 1; position < encoding->cos->length; position += 1 + position / 4) {
        /* Catches a stretch that has another frequency or amplitude. */
        ShiftProbe one_step = {.first = position, .count = 1, .shift = 1};

        /* Catches a jump between two samples, as where positions wrap around. */
        ShiftProbe doubling = {.first = position, .count = 1, .shift = position};

        if (!identities_hold(encoding, one_step) || !identities_hold(encoding, doubling))
            return false;
    }
    return true;
}

static bool holds_around_thresholds(const Encoding *encoding, const RopeFactor *factor)
{
    EACH (threshold, factor->program->thresholds) {
        /* Catches a formula that changes at one of its constants, with the steps on both sides. */
        ShiftProbe across = {.first = *threshold - 2, .count = 3, .shift = 1};
        if (!identities_hold(encoding, across))
            return false;
    }
    return true;
}

/* A formula can be sampled, but a stored table may hold anything in any row. */
static bool holds_in_stored_rows(const Encoding *encoding)
{
    const RopeFactor *cos = encoding->cos, *sin = encoding->sin;
    bool reads_table = cos->stored || sin->stored ||
                       MAX(cos->program->longest_table, sin->program->longest_table) >= cos->length;
    if (!reads_table)
        return true;
    for (int64_t first = 0; first < cos->length; first += ROWS_AT_A_TIME) {
        ShiftProbe every_step = {.first = first, .count = ROWS_AT_A_TIME, .shift = 1};
        if (!identities_hold(encoding, every_step))
            return false;
    }
    return true;
}

bool is_relative_encoding(const RopeFactor *cos, const RopeFactor *sin, double epsilon)
{
    Encoding encoding = {.cos = cos, .sin = sin, .epsilon = epsilon};
    return holds_at_the_end(&encoding) && holds_at_every_scale(&encoding) &&
           holds_around_thresholds(&encoding, cos) && holds_around_thresholds(&encoding, sin) &&
           holds_in_stored_rows(&encoding);
}
