#include "verify/scenarios.h"

#include "base/text.h"

#include <inttypes.h>

/* A CPU takes minutes to get past a window of this many tokens. */
enum { LONGEST_WINDOW = 8192, SMALLEST_POSITION_TABLE = 16 };

static PurposeKind kind_of(const Outline *outline, const Value *input, int64_t limit)
{
    const Decoder *decoder = &outline->decoder;
    int rank = input->as_input->rank;
    if (input == decoder->tokens || input == decoder->mask)
        return input == decoder->tokens ? FOR_TOKENS : FOR_MASK;
    bool counts = decoder->tokens && dtype_is_index(input->as_input->dtype) &&
                  (rank == 2 || rank == 3) && input->as_input->dims[rank - 1].size < 0 &&
                  (limit == UNKNOWN_SIZE || limit >= SMALLEST_POSITION_TABLE);
    return counts && outline->caches.count ? FOR_POSITIONS : FOR_OTHER;
}

static void add_purposes(Calling *calling, const Model *model, const Outline *outline)
{
    EACH (value, model->graph->inputs) {
        void **slot = map_name_slot(&calling->roles, (*value)->name);
        int64_t limit = lookup_limit(outline, *value);
        if (!*slot)
            *slot = arena_copy(calling->roles.arena,
                               &(Purpose){.kind = kind_of(outline, *value, limit), .limit = limit},
                               1, sizeof(Purpose));
        if (*value == outline->decoder.mask)
            ((Purpose *)*slot)->kind = FOR_MASK;
    }
    const Value *tokens = outline->decoder.tokens;
    if (tokens && tokens->as_input->dims[0].size > 0)
        calling->batch = tokens->as_input->dims[0].size;
    calling->context = shorter(calling->context, outline->context);
}

/* Whether a generation loop can call it: every cache comes back, and the prompt has any length. */
static bool generates(const Outline *outline)
{
    const Value *tokens = outline->decoder.tokens;
    return tokens && outline->caches.count && tokens->as_input->rank <= 3 &&
           tokens->as_input->dims[1].size < 0;
}

static int64_t longest_window(const Outline *outline, int64_t longest)
{
    EACH (layer, outline->layers)
        longest = MAX(longest, layer->window);
    return longest;
}

/* The reason for which a pair of models cannot be compared on each kind of call, or NULL. */
typedef struct Limits {
    const char *batch, *chunks, *padding, *left_padding, *mid_row_padding, *window;
} Limits;

static Limits limits_of(const Outline outlines[2], const Calling *calling, int64_t window,
                        Arena *arena)
{
    Limits limits = {0};
    if (calling->batch == 1)
        limits.batch = "the batch size is fixed at 1";
    if (!outlines[0].decoder.mask && !outlines[1].decoder.mask)
        limits.padding = "the models take no attention mask";
    if (window > LONGEST_WINDOW)
        limits.window =
            arena_printf(arena, "a window of %" PRId64 " tokens takes too long to pass", window);
    for (const Outline *outline = outlines; outline < outlines + 2; outline++) {

        if (!outline->has_gqa)
            continue;
        if (calling->batch > 1)
            limits.chunks = "GroupQueryAttention takes several tokens on a past only at batch 1";
        if (!outline->moves_padding)
            limits.left_padding = "a GroupQueryAttention assumes padding on the right";
    }
    const Outline *plain = &outlines[outlines[0].has_gqa], *fused = &outlines[!outlines[0].has_gqa];
    if (fused->has_gqa && !plain->has_gqa &&
        (window || (fused->has_rope_in_gqa && !plain->decoder.positions &&
                    !plain->takes_positions_from_mask)))
        limits.mid_row_padding =
            "GroupQueryAttention does not count padding in mid-row towards a window or a position";
    return limits;
}

static const char *first_of(const char *a, const char *b)
{
    return a ? a : b;
}

static Scenarios decoder_scenarios(const Outline outlines[2], const Calling *calling, Arena *arena)
{
    int64_t window = longest_window(&outlines[0], longest_window(&outlines[1], 0));
    Limits limits = limits_of(outlines, calling, window, arena);
    const char *full = "111111111111", *right = "111111100000", *left = "000001111111";
    const char *long_prompt = "111111111111111111111111111111111111111111111111111111111111111111";
    const Scenario all[] = {
        {"prefill",
         NULL,
         {{calling->context == UNKNOWN_SIZE || calling->context >= 66 ? long_prompt : "111"}}},
        {"cached decode", NULL, {{"11111"}, {1, 1, 1}}},
        {"chunked prefill", limits.chunks, {{"1111"}, {9, 1}}},
        {"batch", limits.batch, {{"1111111", "1111111"}, {1, 1}}},
        {"left padding", first_of(limits.padding, limits.left_padding), {{left, full}, {1, 1}}},
        {"right padding", limits.padding, {{right, full}}},
        {"right padding, decode",
         first_of(limits.padding, limits.mid_row_padding),
         {{right, full}, {1, 1}}},
        {"past the window",
         first_of(limits.window, limits.chunks),
         {{"1"}, {4, 1}, window + window / 4}},
    };
    Scenarios scenarios = {0};
    for (size_t i = 0; i < COUNT(all) - !window; i++) {
        Scenario scenario = all[i];
        int64_t length =
            (int64_t)strlen(scenario.conversation.rows[0]) + scenario.conversation.filler;
        for (const int64_t *step = scenario.conversation.steps; *step; step++)
            length += *step;
        int64_t excess = calling->context == UNKNOWN_SIZE ? 0 : length - calling->context;
        if (excess > 0 && scenario.conversation.filler && excess <= window / 4)
            scenario.conversation.filler -= excess;
        else if (excess > 0)
            scenario.skipped =
                arena_printf(arena, "the context is at most %" PRId64 " tokens", calling->context);
        PUSH(arena, &scenarios, scenario);
    }
    return scenarios;
}

Scenarios choose_scenarios(const Model *const models[2], const Outline outlines[2],
                           Calling *calling, Arena *arena)
{
    *calling = (Calling){.roles = {.arena = arena}, .batch = 0, .context = UNKNOWN_SIZE};
    add_purposes(calling, models[0], &outlines[0]);
    add_purposes(calling, models[1], &outlines[1]);
    if (generates(&outlines[0]) && generates(&outlines[1]))
        return decoder_scenarios(outlines, calling, arena);
    Scenarios scenarios = {0};
    PUSH(arena, &scenarios, (Scenario){.name = "seeded inputs", .batch = 1, .length = 32});
    PUSH(arena, &scenarios, (Scenario){.name = "seeded inputs, batch", .batch = 2, .length = 64});
    return scenarios;
}
