#include "attention/mask.h"

#include "attention/program.h"
#include "shapes/infer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_TERMS = 8,
    LONG_PAST = 1 << 15,    /* longer than any window that no constant gives away */
    LONGEST_PAST = 1 << 20, /* the largest constant that can be probed */
    LONGEST_PROMPT = 1024,
    MOST_SCORES = 1 << 28, /* of a head on a probe; only sizes that the model fixes give more */
};

typedef enum Sight { HIDDEN, SEEN, BIASED } Sight;

/* All masks of one attention, with their values on the current probe. */
typedef struct Masks {
    const Decoder *decoder;
    const Attention *attention;
    int64_t heads, context;
    /* A fused operator's own mask: how many slots back and ahead a token sees, or -1 for all. */
    int64_t back, ahead;
    bool counts_past;
    const Program *programs[MOST_TERMS];
    Array values[MOST_TERMS], scores[MOST_TERMS];
    int64_t strides[MOST_TERMS][MAX_RANK];
    bool varies_by_head;
    Probe probe;
    Error *why;
} Masks;

typedef struct Verdict {
    bool holds;
    int64_t window;
    Error why;
} Verdict;

static bool compile_masks(Masks *masks, Arena *arena)
{
    const Attention *attention = masks->attention;
    const Node *node = attention->node;
    masks->back = MIN(attr_int(node, "left_window_size", -1), INT32_MAX);
    masks->ahead = attr_int(node, "is_causal", 0) ? 0 : attr_int(node, "right_window_size", -1);
    masks->counts_past = input(node, ATTENTION_PAST_KEY);
    if (attention->masks.count > MOST_TERMS)
        return fail(masks->why, "the scores are masked more than %d times", MOST_TERMS);
    for (size_t i = 0; i < attention->masks.count; i++) {
        Error cause;
        masks->programs[i] =
            compile_program(masks->decoder, attention->masks.at[i].mask, arena, &cause);
        if (!masks->programs[i])
            return fail(masks->why, "the mask %s", cause.message);
        if (masks->programs[i]->prompt_landmark > LONGEST_PROMPT)
            return fail(masks->why,
                        "the mask may change in prompts of %" PRId64 " tokens, too long to check",
                        masks->programs[i]->prompt_landmark);
    }
    return true;
}

static void free_values(Masks *masks)
{
    for (size_t i = 0; i < MOST_TERMS; i++)
        array_free(&masks->values[i]);
}

static Outcome run_masks(Masks *masks, Probe probe)
{
    free_values(masks);
    masks->probe = probe;
    masks->varies_by_head = false;
    int64_t batch = probe.sizes[ROLE_BATCH], sequence = probe.sizes[ROLE_SEQUENCE];
    if ((double)batch * (double)MAX(sequence, 1) * (double)probe_total(&probe) > MOST_SCORES)
        return TOO_LARGE;
    for (size_t i = 0; i < masks->attention->masks.count; i++) {
        const Value *against = masks->attention->masks.at[i].scores;
        Array *value = &masks->values[i], *scores = &masks->scores[i];
        Outcome outcome = run_program(masks->programs[i], &probe, value);
        if (outcome != EVALUATED)
            return outcome;
        *scores = (Array){
            .dtype = F32, .rank = 4, .dims = {batch, masks->heads, sequence, probe_total(&probe)}};
        if ((against && !array_of_shape(scores, &against->type, probe.sizes)) || scores->rank < 2 ||
            scores->dims[scores->rank - 1] != probe_total(&probe) ||
            !broadcast_strides(value, scores, masks->strides[i]))
            return INVALID;
        masks->varies_by_head |= scores->rank != 4 || scores->dims[0] != batch ||
                                 scores->dims[2] != sequence || masks->strides[i][1];
    }
    return EVALUATED;
}

/* How new token `token` of a row and head sees every slot. */
static void look(const Masks *masks, int64_t row, int64_t head, int64_t token, uint8_t *sights)
{
    const int64_t *sizes = masks->probe.sizes;
    int64_t total = probe_total(&masks->probe);
    int64_t own = token + (masks->counts_past ? sizes[ROLE_PAST] : 0);
    for (int64_t slot = 0; slot < total; slot++) {
        int64_t reach = slot < own ? masks->back : masks->ahead;
        sights[slot] = reach < 0 || llabs(slot - own) <= reach ? SEEN : HIDDEN;
    }
    for (size_t i = 0; i < masks->attention->masks.count; i++) {
        const MaskTerm *term = &masks->attention->masks.at[i];
        int64_t first =
            strided_offset(&masks->scores[i], masks->strides[i],
                           ((row * masks->heads + head) * sizes[ROLE_SEQUENCE] + token) * total);
        int64_t step = masks->strides[i][masks->scores[i].rank - 1];
        for (int64_t slot = 0; slot < total; slot++) {
            double value = array_real(&masks->values[i], first + slot * step);
            if (term_hides(term, value))
                sights[slot] = sights[slot] == BIASED && term->use == MASK_ADDS ? BIASED : HIDDEN;
            else if (term->use == MASK_ADDS && value != 0 && (sights[slot] == SEEN || !(value < 0)))
                sights[slot] = BIASED;
        }
    }
}

static bool check_token(const Masks *masks, int64_t row, int64_t own, const uint8_t *sights,
                        int64_t window)
{
    const Probe *probe = &masks->probe;
    int64_t tokens_back = 0;
    for (int64_t slot = probe_total(probe) - 1; slot >= 0; slot--) {
        bool is_padding = probe_pads(probe, row, slot), is_seen = sights[slot] == SEEN;
        tokens_back += slot < own && !is_padding;
        if (sights[slot] == BIASED)
            return fail(masks->why, "the scores get a bias besides the mask, such as ALiBi");
        if (is_seen && slot > own)
            return fail(masks->why, "it is not causal: a token sees later ones");
        if (is_seen && is_padding)
            return fail(masks->why, "a token sees padding");
        /* A window may count padding or not; that difference is a stated assumption. */
        bool must_see = !window || own - slot < window, may_see = !window || tokens_back < window;
        if (slot <= own && !is_padding && (is_seen ? !may_see : must_see))
            return fail(masks->why,
                        "the mask is neither causal nor a sliding window: token %" PRId64
                        " %s token %" PRId64,
                        own, is_seen ? "sees" : "does not see", slot);
    }
    return true;
}

static bool check_probe(const Masks *masks, int64_t window)
{
    const Probe *probe = &masks->probe;
    uint8_t *sights = reallocate(NULL, (size_t)probe_total(probe), 1);
    bool ok = true;
    for (int64_t row = 0; ok && row < probe->sizes[ROLE_BATCH]; row++) {
        for (int64_t head = 0; ok && head < (masks->varies_by_head ? masks->heads : 1); head++) {
            for (int64_t token = 0; ok && token < probe->sizes[ROLE_SEQUENCE]; token++) {
                int64_t own = probe->sizes[ROLE_PAST] + token;
                if (probe_pads(probe, row, own))
                    continue;
                look(masks, row, head, token, sights);
                ok = check_token(masks, row, own, sights, window);
            }
        }
    }
    free(sights);
    return ok;
}

/* In the first seven slots: row 0 is padded on the left, row 1 on the right, row 2 in between. */
static bool pads_each_way(const Probe *probe, int64_t row, int64_t slot)
{
    static const unsigned patterns[] = {0x07, 0x60, 0x0a};
    return slot < 7 && patterns[(row + probe->sizes[ROLE_PAST]) % 3] >> slot & 1;
}

static bool pads_every_third(const Probe *probe, int64_t row, int64_t slot)
{
    (void)row;
    return slot % 3 == 1 && (slot < probe->sizes[ROLE_PAST] || !probe->sizes[ROLE_PAST]);
}

static Probe with_padding(const Masks *masks, Probe probe)
{
    probe.is_padding = masks->decoder->mask ? pads_every_third : NULL;
    return probe;
}

static int64_t with_offset(const Probe *probe, int64_t row, int64_t slot)
{
    return probe->sizes[ROLE_PAST] ? tokens_before(probe, row, slot) : slot + 3 * row;
}

static Probe probe_of(const Masks *masks, int64_t batch, int64_t sequence, int64_t past,
                      bool padded)
{
    Probe probe = {.is_padding = padded && masks->decoder->mask ? pads_each_way : NULL,
                   .position = padded ? with_offset : NULL};
    choose_sizes(masks->decoder, batch, sequence, past, probe.sizes);
    return probe;
}

/* A probe of `total` slots, with few new tokens. */
static Probe probe_at(const Masks *masks, int64_t total, int64_t sequence)
{
    Probe probe = probe_of(masks, 1, MIN(sequence, total), 0, false);
    return probe_of(masks, 1, MIN(sequence, total), MAX(total - probe.sizes[ROLE_SEQUENCE], 0),
                    false);
}

typedef VEC(int64_t) Lengths;

static int compare_lengths(const void *a, const void *b)
{
    return (*(const int64_t *)a < *(const int64_t *)b) -
           (*(const int64_t *)a > *(const int64_t *)b);
}

/* What the last token sees on the longest past that the masks can be computed for. A table in the
 * graph may limit that, and so may a mask that is cut from a square. */
static bool find_window(Masks *masks, Lengths landmarks, int64_t *window)
{
    int64_t largest = landmarks.count ? landmarks.at[0] : 0;
    if (largest > LONGEST_PAST)
        return fail(masks->why, "the mask uses the constant %" PRId64 ", too large to check",
                    largest);
    Outcome outcome =
        run_masks(masks, probe_at(masks, MAX(largest + 16, MAX(LONG_PAST, masks->context)), 3));
    if (outcome != EVALUATED)
        outcome = run_masks(masks, probe_at(masks, MAX(largest + 16, LONGEST_PROMPT), 3));
    if (outcome == TOO_LARGE)
        return fail(masks->why, "the mask is too large to check beyond %" PRId64 " tokens",
                    largest);
    for (size_t i = 0; outcome != EVALUATED && i < landmarks.count; i++)
        outcome = run_masks(masks, probe_at(masks, landmarks.at[i], 1));
    if (outcome != EVALUATED)
        return fail(masks->why, "the mask cannot be computed for a token that has a past");

    int64_t total = probe_total(&masks->probe), seen = 0;
    uint8_t *sights = reallocate(NULL, (size_t)total, 1);
    look(masks, 0, 0, masks->probe.sizes[ROLE_SEQUENCE] - 1, sights);
    while (seen < total && sights[total - 1 - seen] == SEEN)
        seen++;
    free(sights);
    *window = seen < total ? seen : 0;
    return true;
}

static bool check_masks(Masks *masks, Arena *arena, int64_t *window)
{
    Lengths landmarks = {0};
    for (size_t i = 0; i < masks->attention->masks.count; i++)
        EACH (landmark, masks->programs[i]->landmarks)
            PUSH(arena, &landmarks, *landmark);
    if (masks->back > 0)
        PUSH(arena, &landmarks, masks->back);
    if (masks->ahead > 0)
        PUSH(arena, &landmarks, masks->ahead);
    if (landmarks.count)
        qsort(landmarks.at, landmarks.count, sizeof *landmarks.at, compare_lengths);
    if (!find_window(masks, landmarks, window))
        return false;
    Probe longest = masks->probe;

    const Probe always[] = {
        probe_of(masks, 2, 5, 0, false), probe_of(masks, 3, 7, 0, true),
        probe_of(masks, 3, 1, 7, true),  probe_of(masks, 1, 4, 8, true),
        probe_of(masks, 2, 1, 0, false), probe_of(masks, 1, 3, 2, false),
        probe_of(masks, 1, 1, 9, true),  longest,
        with_padding(masks, longest),
    };
    for (size_t i = 0; i < COUNT(always); i++) {
        if (run_masks(masks, always[i]) != EVALUATED)
            return fail(masks->why,
                        "the mask cannot be computed for a batch of %" PRId64 " with %" PRId64
                        " new and %" PRId64 " past tokens",
                        always[i].sizes[ROLE_BATCH], always[i].sizes[ROLE_SEQUENCE],
                        always[i].sizes[ROLE_PAST]);
        if (!check_probe(masks, *window))
            return false;
    }
    /* Where these cannot be computed, the model cannot run either. */
    EACH (landmark, landmarks) {
        int64_t prompt = MIN(*landmark, LONGEST_PROMPT);
        const Probe around[] = {
            probe_at(masks, *landmark, 2),
            probe_at(masks, *landmark + 1, 1),
            probe_at(masks, *landmark + 3, 3),
            probe_at(masks, MIN(2 * *landmark + 1, LONG_PAST), 2),
            probe_at(masks, prompt < *landmark ? 67 : prompt, prompt),
            with_padding(masks, probe_at(masks, prompt < *landmark ? 1 : prompt + 4, prompt + 4)),
            with_padding(masks, probe_at(masks, *landmark + 6, 1)),
            probe_of(masks, prompt < *landmark ? 1 : *landmark + 1, 2, 1, false),
        };
        for (size_t i = 0; i < COUNT(around); i++)
            if (run_masks(masks, around[i]) == EVALUATED && !check_probe(masks, *window))
                return false;
    }
    return true;
}

static void append_masks_key(Buffer *key, const Masks *masks)
{
    APPEND(key, masks->heads);
    APPEND(key, masks->back);
    APPEND(key, masks->ahead);
    APPEND(key, masks->counts_past);
    for (size_t i = 0; i < masks->attention->masks.count; i++) {
        const MaskTerm *term = &masks->attention->masks.at[i];
        int rank = term->scores ? term->scores->type.rank : 0;
        APPEND(key, term->use);
        APPEND(key, term->weight);
        APPEND(key, rank);
        for (int axis = 0; axis < rank; axis++)
            dim_append_key(key, term->scores->type.dims[axis]);
        program_append_key(key, masks->programs[i]);
    }
}

static const Verdict *judge(MaskChecker *checker, Masks *masks, Arena *scratch)
{
    Buffer key = {0};
    append_masks_key(&key, masks);
    void **slot = map_slot(&checker->verdicts, key.bytes, key.size);
    buffer_free(&key);
    if (!*slot) {
        Verdict *verdict = *slot = NEW(checker->verdicts.arena, Verdict, 1);
        masks->why = &verdict->why;
        verdict->holds = check_masks(masks, scratch, &verdict->window);
        free_values(masks);
    }
    return *slot;
}

bool check_mask(MaskChecker *checker, const Attention *attention, int64_t heads, int64_t *window,
                Error *why)
{
    Arena scratch = {0};
    Masks masks = {.decoder = checker->decoder,
                   .attention = attention,
                   .heads = heads,
                   .context = MIN(checker->context, LONGEST_PAST),
                   .why = why};
    const Verdict *verdict =
        compile_masks(&masks, &scratch) ? judge(checker, &masks, &scratch) : NULL;
    arena_free(&scratch);
    if (!verdict)
        return false;
    *window = verdict->window;
    return verdict->holds || fail(why, "%s", verdict->why.message);
}

bool hides_the_future(const Decoder *decoder, const Attention *attention, Arena *arena)
{
    if (attr_int(attention->node, "is_causal", 0) || attr_int(attention->node, "unidirectional", 0))
        return true;
    /* Only row 0 and head 0 are looked at, so the head count need not be right. */
    EACH (term, attention->masks) {
        Attention alone = {.node = attention->node, .masks = {.at = term, .count = 1}};
        Masks masks = {
            .decoder = decoder, .attention = &alone, .heads = 1, .why = &(Error){.message = ""}};
        Probe probe = probe_of(&masks, 1, 5, 0, false);
        bool hides = compile_masks(&masks, arena) && run_masks(&masks, probe) == EVALUATED &&
                     probe.sizes[ROLE_SEQUENCE] > 1;
        uint8_t *sights = NEW(arena, uint8_t, hides ? (size_t)probe_total(&probe) : 0);
        if (hides)
            look(&masks, 0, 0, 0, sights);
        for (int64_t slot = 0; hides && slot < probe_total(&probe); slot++)
            hides = (sights[slot] == HIDDEN) == (slot > probe.sizes[ROLE_PAST]);
        free_values(&masks);
        if (hides)
            return true;
    }
    return false;
}
