/* GroupQueryAttention takes no mask: it is causal, hides padding, and may have a sliding window. So
 * it may replace only an attention whose masks mean exactly that. They are not matched by pattern,
 * but run, in three steps:
 *
 * 1. The window is measured: how far back the last token of a very long sequence sees.
 * 2. The masks are compared with a causal mask of that window on fixed probes, which cover the ways
 *    in which a generation loop calls a decoder.
 * 3. They are compared again around each of their thresholds: the constants in them, at which they
 *    might begin to behave differently (see program.h).
 *
 * For `key_slot <= query_slot && query_slot - key_slot < 4096`, step 1 finds a window of 4096, and
 * the other steps confirm it. For chunked attention, `key_slot / 4096 == query_slot / 4096`, step 1
 * finds some window too, and a probe whose token stands elsewhere in its chunk refutes it. */
#include "attention/mask.h"

#include "attention/visibility.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* Longer than any window that no constant gives away. */
    LONG_SEQUENCE = 1 << 15,
    /* The largest threshold or context that is probed; time and memory grow with it. */
    LONGEST_SEQUENCE = 1 << 20,
    /* How far the longest probe goes beyond the largest threshold, since a window may be a little
     * longer than its constant: `distance <= 4096` is a window of 4097. */
    THRESHOLD_MARGIN = 16,
    /* The new tokens of the longest probe: more than one, so that there is a future to hide. */
    FEW_TOKENS = 3,
    /* The new tokens of a prompt that only has to show the causal triangle. */
    SHORT_PROMPT = 5,
    /* Stands in for a prompt that is too long to probe. It is cheap, longer than a block of 64, and
     * as a prime no multiple of any block. */
    MEDIUM_PROMPT = 67,
};

enum { NO_WINDOW = 0 };

/* Comparing the masks with a causal one. */

/* Checks what the real token at `query_slot` sees. */
static bool check_query(const Probe *probe, int64_t row, int64_t query_slot,
                        const Visibility *by_slot, int64_t window, Error *why)
{
    int64_t tokens_back = 0; /* the distance from the query, not counting padding */
    for (int64_t slot = probe_total(probe) - 1; slot >= 0; slot--) {
        bool is_padding = probe_pads(probe, row, slot);
        bool is_visible = by_slot[slot] == VISIBLE;
        if (by_slot[slot] == BIASED)
            return fail(why, "the attention scores get a bias besides the mask, such as ALiBi");
        if (is_visible && slot > query_slot)
            return fail(why, "the attention is not causal: a token sees later ones");
        if (is_visible && is_padding)
            return fail(why, "the mask lets a token attend to padding");
        if (slot > query_slot || is_padding)
            continue;

        if (slot < query_slot)
            tokens_back++;
        /* A window may count padding or not; that difference is a stated assumption. */
        bool must_see = window == NO_WINDOW || query_slot - slot < window;
        bool may_see = window == NO_WINDOW || tokens_back < window;
        if ((is_visible && !may_see) || (!is_visible && must_see))
            return fail(why,
                        "the mask is neither causal nor a sliding window: token %" PRId64
                        " %s token %" PRId64,
                        query_slot, is_visible ? "sees" : "does not see", slot);
    }
    return true;
}

/* Checks every real new token of the probe that the masks were last run on. What a padding token
 * sees is left open; mixing.h checks that it does not matter. */
static bool check_queries(const Masks *masks, int64_t window, Error *why)
{
    const Probe *probe = &masks->probe;
    int64_t heads = masks->varies_by_head ? masks->heads : 1;
    Visibility *by_slot = reallocate(NULL, (size_t)key_count(masks), sizeof *by_slot);
    Probe stored = *probe;
    stored.sizes[ROLE_PAST] = key_count(masks) - probe->sizes[ROLE_SEQUENCE];
    stored.is_padding = masks->is_counted ? NULL : probe->is_padding;
    bool ok = true;
    for (int64_t row = 0; ok && row < probe->sizes[ROLE_BATCH]; row++) {
        int64_t start = masks->is_counted ? counted_start(probe, row) : probe->sizes[ROLE_PAST];
        /* With a static cache, the padding of a prompt does not count as real. */
        int64_t end = masks->slots ? tokens_before(probe, row, probe_total(probe)) : INT64_MAX;
        for (int64_t head = 0; ok && head < heads; head++) {
            for (int64_t token = 0; ok && token < probe->sizes[ROLE_SEQUENCE]; token++) {
                int64_t query_slot = start + token;
                if (query_slot >= end || probe_pads(&stored, row, query_slot))
                    continue;
                find_visibility(masks, row, head, token, by_slot);
                ok = check_query(&stored, row, query_slot, by_slot, window, why);
            }
        }
    }
    free(by_slot);
    return ok;
}

/* Making probes. A decoder without an attention_mask gets no padding. */

enum { PATTERN_LENGTH = 7 };

/* The attention_mask of the first slots. All later slots are real. */
static const bool padding_patterns[][PATTERN_LENGTH] = {
    {0, 0, 0, 1, 1, 1, 1}, /* on the left */
    {1, 1, 1, 1, 1, 0, 0}, /* on the right */
    {1, 0, 1, 0, 1, 1, 1}, /* in between */
};

enum { PATTERN_COUNT = COUNT(padding_patterns) };

/* The rows take the patterns in order. The past's length chooses the first, so that probes of one
 * row can differ too. */
static bool pads_by_pattern(const Probe *probe, int64_t row, int64_t slot)
{
    int64_t pattern = (row + probe->sizes[ROLE_PAST]) % PATTERN_COUNT;
    return slot < PATTERN_LENGTH && !padding_patterns[pattern][slot];
}

/* position_ids that differ from the slots, to catch a mask that takes the one for the other. After
 * a past they count the real tokens, as a generation loop does. In a prompt they are consecutive,
 * and each row has a start of its own. */
static int64_t position_unlike_slot(const Probe *probe, int64_t row, int64_t slot)
{
    enum { START_PER_ROW = 3 };
    if (probe->sizes[ROLE_PAST] > 0)
        return tokens_before(probe, row, slot);
    return row * START_PER_ROW + slot;
}

static Probe padded_by_pattern(const Decoder *decoder, ProbeSizes sizes)
{
    Probe probe = make_probe(decoder, sizes);
    probe.is_padding = decoder->interface->mask ? pads_by_pattern : NULL;
    probe.position = position_unlike_slot;
    return probe;
}

/* Every third slot, from slot 1 on. New tokens after a past stay real, so that they are checked. */
static bool pads_throughout(const Probe *probe, int64_t row, int64_t slot)
{
    (void)row;
    int64_t past = probe->sizes[ROLE_PAST];
    return slot % 3 == 1 && (past == 0 || slot < past);
}

static Probe padded_throughout(const Decoder *decoder, Probe probe)
{
    probe.is_padding = decoder->interface->mask ? pads_throughout : NULL;
    return probe;
}

/* One row of `total` slots, whose last `new_tokens` are new. If the model fixes the number of new
 * tokens, the past makes up the total. */
static Probe probe_of_length(const Decoder *decoder, int64_t total, int64_t new_tokens)
{
    ProbeSizes sizes = {.batch = 1, .new_tokens = MIN(new_tokens, total)};
    int64_t actual_new_tokens = make_probe(decoder, sizes).sizes[ROLE_SEQUENCE];
    sizes.past = MAX(total - actual_new_tokens, 0);
    return make_probe(decoder, sizes);
}

static Probe prompt_of_length(const Decoder *decoder, int64_t length)
{
    return probe_of_length(decoder, length, length);
}

/* Step 1: measuring the window. */

static int compare_descending(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    if (first == second)
        return 0;
    return first > second ? -1 : 1;
}

/* The largest comes first. */
static Thresholds collect_thresholds(const Masks *masks, Arena *arena)
{
    Thresholds thresholds = {0};
    for (size_t i = 0; i < masks->count; i++)
        EACH (threshold, masks->at[i].program->thresholds)
            PUSH(arena, &thresholds, *threshold);
    if (masks->slots)
        PUSH(arena, &thresholds, masks->slots);
    if (masks->left_window > 0)
        PUSH(arena, &thresholds, masks->left_window);
    if (masks->right_window > 0)
        PUSH(arena, &thresholds, masks->right_window);
    if (thresholds.count)
        qsort(thresholds.at, thresholds.count, sizeof *thresholds.at, compare_descending);
    return thresholds;
}

/* Runs the masks on the longest sequence that they can be computed for, beyond all thresholds if
 * that is possible. */
static bool run_longest_probe(Masks *masks, Thresholds thresholds, int64_t context, Error *why)
{
    const Decoder *decoder = masks->decoder;
    int64_t largest = thresholds.count ? thresholds.at[0] : 0;
    if (largest > LONGEST_SEQUENCE)
        return fail(why, "the mask uses the constant %" PRId64 ", too large to check", largest);
    int64_t beyond_all = largest + THRESHOLD_MARGIN;

    int64_t total = MAX(beyond_all, MAX(LONG_SEQUENCE, MIN(context, LONGEST_SEQUENCE)));
    Outcome outcome = run_masks(masks, probe_of_length(decoder, total, FEW_TOKENS));
    /* A mask that is sliced from a computed [total, total] square is too large at that length. */
    if (outcome != EVALUATED) {
        total = MAX(beyond_all, LONGEST_PROMPT);
        outcome = run_masks(masks, probe_of_length(decoder, total, FEW_TOKENS));
    }
    if (outcome == TOO_LARGE)
        return fail(why, "the mask is too large to check beyond %" PRId64 " tokens", largest);
    /* One that is sliced from a stored table ends with it, and the table's size is a threshold. */
    for (size_t i = 0; outcome != EVALUATED && i < thresholds.count; i++)
        outcome = run_masks(masks, probe_of_length(decoder, thresholds.at[i], 1));
    return outcome == EVALUATED ||
           fail(why, "the mask cannot be computed for a call with a non-empty KV cache");
}

/* How many slots in a row, back from its own, the last token of the current probe sees. This is a
 * hypothesis, which the other steps test. */
static int64_t measure_window(const Masks *masks)
{
    int64_t total = probe_total(&masks->probe);
    Visibility *by_slot = reallocate(NULL, (size_t)key_count(masks), sizeof *by_slot);
    find_visibility(masks, 0, 0, masks->probe.sizes[ROLE_SEQUENCE] - 1, by_slot);
    int64_t visible = 0;
    while (visible < total && by_slot[total - 1 - visible] == VISIBLE)
        visible++;
    free(by_slot);
    return visible < total ? visible : NO_WINDOW;
}

/* Step 2: the fixed probes. `longest` is that of step 1. */
static bool check_fixed_probes(Masks *masks, Probe longest, int64_t window, Error *why)
{
    const Decoder *decoder = masks->decoder;

    /* Catches a mask that is not causal, hides a token from itself, lets a prefix see both ways,
     * adds a bias such as ALiBi, or differs from row to row. */
    Probe prompt = make_probe(decoder, (ProbeSizes){.batch = 2, .new_tokens = SHORT_PROMPT});

    /* Catches one that shows padding, handles it on one side only, takes it from another row, or
     * compares position_ids with slots. Each pattern has a row. */
    Probe padded_prompt = padded_by_pattern(
        decoder, (ProbeSizes){.batch = PATTERN_COUNT, .new_tokens = PATTERN_LENGTH});

    /* Catches one that forgets the prompt's padding once that is in the KV cache, or that is
     * switched off for a single new token. */
    Probe padded_decoding = padded_by_pattern(
        decoder, (ProbeSizes){.batch = PATTERN_COUNT, .new_tokens = 1, .past = PATTERN_LENGTH});

    /* Catches one that misplaces several new tokens after a past with gaps, as by counting real
     * tokens where it should count slots. This past chooses the padding in between. */
    Probe padded_continuation = padded_by_pattern(
        decoder, (ProbeSizes){.batch = 1, .new_tokens = 4, .past = PATTERN_LENGTH + 1});

    /* Catches one that goes wrong on the smallest call, where axes of size 1 broadcast. */
    Probe first_token = make_probe(decoder, (ProbeSizes){.batch = 2, .new_tokens = 1});

    /* Catches a causal triangle that starts at slot 0 and not after the past, and a mask that
     * applies only if there is padding or a batch. */
    Probe continuation = make_probe(decoder, (ProbeSizes){.batch = 1, .new_tokens = 3, .past = 2});

    /* Catches one that takes a single row with a single new token to need no mask. This past
     * chooses the padding on the left. */
    Probe lone_padded_decoding = padded_by_pattern(
        decoder, (ProbeSizes){.batch = 1, .new_tokens = 1, .past = PATTERN_LENGTH + 2});

    /* Catches what shows only far back: first tokens that stay visible outside the window, a blind
     * spot, and slots that are rounded to f16 or wrap in a narrow integer. */
    Probe long_sequence = longest;

    /* Catches one that heeds padding only near the start or the end of a row. */
    Probe padded_long_sequence = padded_throughout(decoder, longest);

    const Probe probes[] = {
        prompt,       padded_prompt,        padded_decoding, padded_continuation,  first_token,
        continuation, lone_padded_decoding, long_sequence,   padded_long_sequence,
    };
    for (size_t i = 0; i < COUNT(probes); i++) {
        const int64_t *sizes = probes[i].sizes;
        if (run_masks(masks, probes[i]) != EVALUATED)
            return fail(why,
                        "the mask cannot be computed for a batch of %" PRId64 " with %" PRId64
                        " new and %" PRId64 " past tokens",
                        sizes[ROLE_BATCH], sizes[ROLE_SEQUENCE], sizes[ROLE_PAST]);
        if (!check_queries(masks, window, why))
            return false;
    }
    return true;
}

/* Step 3: the probes around one threshold. It might be compared with a slot, a distance, or any
 * size of the call, so each of those is taken across it. */
static bool check_around_threshold(Masks *masks, int64_t threshold, int64_t window, Error *why)
{
    /* How far a padded probe goes beyond the threshold: enough to have both padding and a real
     * token there, wherever the threshold falls in the padding's period. */
    enum { PROMPT_OVERSHOOT = 4, DECODING_OVERSHOOT = 6 };
    const Decoder *decoder = masks->decoder;
    /* If not, the probes that would be too large shrink. compile_masks() has made sure that such a
     * threshold is not compared with the batch size or the number of new tokens alone. */
    bool is_small = threshold <= LONGEST_PROMPT;

    /* Catches a mask that changes when the total reaches the threshold, and a fault in the last
     * rows of a stored table of that size. */
    Probe ending_at = probe_of_length(decoder, threshold, 2);

    /* Catches a window that is off by one, or that applies only in decoding: this token is the
     * first whose distance from slot 0 is the threshold. */
    Probe decoding_at = probe_of_length(decoder, threshold + 1, 1);

    /* Catches chunked attention, whose tokens stop seeing the past here, and a mask that changes
     * when the past alone reaches the threshold. */
    Probe starting_at = probe_of_length(decoder, threshold + FEW_TOKENS, FEW_TOKENS);

    /* Catches a periodic mask that is right in its first period: the two new tokens stand on
     * either side of twice the threshold. */
    Probe second_period = probe_of_length(decoder, MIN(2 * threshold + 1, LONG_SEQUENCE), 2);

    /* Catches a wrong element anywhere in a stored table of that size, and a window that prompts
     * get differently from decoding. */
    Probe whole_prompt = prompt_of_length(decoder, is_small ? threshold : MEDIUM_PROMPT);

    /* Catches a mask that changes, or stops hiding padding, in prompts beyond the threshold. */
    Probe padded_prompt_beyond = padded_throughout(
        decoder, prompt_of_length(decoder, is_small ? threshold + PROMPT_OVERSHOOT : 1));

    /* Catches one that hides padding in the KV cache only on one side of the threshold. */
    Probe padded_decoding_beyond =
        padded_throughout(decoder, probe_of_length(decoder, threshold + DECODING_OVERSHOOT, 1));

    /* Catches one that changes with the batch size, or from some row on. */
    Probe batch_beyond = make_probe(
        decoder, (ProbeSizes){.batch = is_small ? threshold + 1 : 1, .new_tokens = 2, .past = 1});

    const Probe probes[] = {
        ending_at,
        decoding_at,
        starting_at,
        second_period,
        whole_prompt,
        padded_prompt_beyond,
        padded_decoding_beyond,
        batch_beyond,
    };
    /* A probe that cannot be computed is passed over. Either it is beyond the end of a stored
     * table, where the model cannot run either, or it is too large for the evaluator. */
    for (size_t i = 0; i < COUNT(probes); i++)
        if (run_masks(masks, probes[i]) == EVALUATED && !check_queries(masks, window, why))
            return false;
    return true;
}

static bool check_all_probes(Masks *masks, int64_t context, Arena *arena, int64_t *window,
                             Error *why)
{
    Thresholds thresholds = collect_thresholds(masks, arena);
    if (!run_longest_probe(masks, thresholds, context, why))
        return false;
    *window = measure_window(masks);
    if (!check_fixed_probes(masks, masks->probe, *window, why))
        return false;
    EACH (threshold, thresholds)
        if (!check_around_threshold(masks, *threshold, *window, why))
            return false;
    return true;
}

typedef struct Verdict {
    bool is_causal;
    int64_t window;
    Error why;
} Verdict;

/* Probes only masks that the checker has not met before. */
static const Verdict *verdict_on(MaskChecker *checker, Masks *masks, Arena *scratch)
{
    Buffer key = {0};
    append_masks_key(&key, masks);
    void **known = map_slot(&checker->verdicts, key.bytes, key.size);
    buffer_free(&key);
    if (!*known) {
        Verdict *verdict = NEW(checker->verdicts.arena, Verdict, 1);
        verdict->is_causal =
            check_all_probes(masks, checker->context, scratch, &verdict->window, &verdict->why);
        free_mask_values(masks);
        *known = verdict;
    }
    return *known;
}

bool check_mask(MaskChecker *checker, const Layer *layer, int64_t *window, Error *why)
{
    Arena scratch = {0};
    Masks masks;
    const Verdict *verdict = NULL;
    if (compile_masks(checker->decoder, layer->attention, layer->query_heads.count, &scratch,
                      &masks, why)) {
        masks.is_counted = layer->keys.room;
        masks.slots = layer->keys.slots;
        verdict = verdict_on(checker, &masks, &scratch);
    }
    arena_free(&scratch);
    if (!verdict)
        return false;
    *window = verdict->window;
    return verdict->is_causal || fail(why, "%s", verdict->why.message);
}

/* Whether exactly the slots after the first new token are hidden from it. */
static bool hides_later_slots(const Masks *masks, Arena *arena)
{
    const Probe *probe = &masks->probe;
    Visibility *by_slot = NEW(arena, Visibility, (size_t)probe_total(probe));
    find_visibility(masks, 0, 0, 0, by_slot);
    for (int64_t slot = 0; slot < probe_total(probe); slot++) {
        bool is_hidden = by_slot[slot] == HIDDEN;
        bool is_later = slot > probe->sizes[ROLE_PAST];
        if (is_hidden != is_later)
            return false;
    }
    return true;
}

bool is_causal_in_prompt(const Decoder *decoder, const Attention *attention, Arena *arena)
{
    if (attr_int(attention->node, "is_causal", 0) || attr_int(attention->node, "unidirectional", 0))
        return true;
    /* Only head 0 is looked at, so the head count need not be right. */
    const int64_t heads = 1;
    /* Each mask is tried alone, since another may be a bias that cannot be compiled. */
    EACH (term, attention->masks) {
        Attention alone = {.node = attention->node,
                           .past_key = attention->past_key,
                           .masks = {.at = term, .count = 1}};
        Probe prompt = make_probe(decoder, (ProbeSizes){.batch = 1, .new_tokens = SHORT_PROMPT});
        Masks masks;
        Error ignored;
        bool hides = compile_masks(decoder, &alone, heads, arena, &masks, &ignored) &&
                     run_masks(&masks, prompt) == EVALUATED && prompt.sizes[ROLE_SEQUENCE] > 1 &&
                     hides_later_slots(&masks, arena);
        free_mask_values(&masks);
        if (hides)
            return true;
    }
    return false;
}
