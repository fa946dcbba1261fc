#include "verify/scenarios.h"

#include "base/text.h"

#include <inttypes.h>

/* A CPU takes minutes to get past a window of this many tokens. */
enum { LONGEST_WINDOW = 8192, SMALLEST_POSITION_TABLE = 16 };

static InputRole role_of(const Outline *outline, const Value *input, int64_t limit)
{
    const Interface *interface = outline->interface;
    if (input == interface->tokens)
        return TOKENS_INPUT;
    if (input == interface->mask)
        return MASK_INPUT;
    /* Wider than the Interface's positions: those that are embedded, as in GPT-2, count too. */
    const Declaration *declared = input->as_input;
    bool may_be_positions = dtype_is_index(declared->dtype) &&
                            (declared->rank == 2 || declared->rank == 3) &&
                            declared->dims[declared->rank - 1].size < 0 &&
                            (limit == UNKNOWN_SIZE || limit >= SMALLEST_POSITION_TABLE);
    return may_be_positions && interface->tokens && outline->caches.count ? POSITIONS_INPUT
                                                                          : OTHER_INPUT;
}

/* The first model to name an input decides its role, except that either may know it as the mask. */
static void add_input_specs(InputPlan *plan, const Model *model, const Outline *outline)
{
    EACH (value, model->graph->inputs) {
        void **slot = map_name_slot(&plan->specs, (*value)->name);
        int64_t limit = lookup_limit(*value);
        InputSpec spec = {.role = role_of(outline, *value, limit), .limit = limit};
        if (!*slot)
            *slot = arena_copy(plan->specs.arena, &spec, 1, sizeof spec);
        if (*value == outline->interface->mask)
            ((InputSpec *)*slot)->role = MASK_INPUT;
    }
    const Value *tokens = outline->interface->tokens;
    if (tokens && tokens->as_input->dims[0].size > 0)
        plan->batch = tokens->as_input->dims[0].size;
    plan->context = shorter(plan->context, outline->context);
}

/* Whether a generation loop can call it: every cache comes back, and the prompt has any length. */
static bool generates(const Outline *outline)
{
    const Value *tokens = outline->interface->tokens;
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

static Limits limits_of(const Outline outlines[2], const InputPlan *input_plan, int64_t window,
                        Arena *arena)
{
    Limits limits = {0};
    if (input_plan->batch == 1)
        limits.batch = "the batch size is fixed at 1";
    if (!outlines[0].interface->mask && !outlines[1].interface->mask)
        limits.padding = "the models take no attention mask";
    if (window > LONGEST_WINDOW)
        limits.window = arena_printf(
            arena, "a sliding window of %" PRId64 " tokens would take too long to test", window);
    for (const Outline *outline = outlines; outline < outlines + 2; outline++) {
        if (!outline->has_gqa)
            continue;
        if (input_plan->batch > 1)
            limits.chunks = "GroupQueryAttention adds several tokens to a non-empty KV cache only "
                            "at batch size 1";
        if (needs_right_padding(outline))
            limits.left_padding = "a GroupQueryAttention assumes padding on the right";
    }
    const Outline *fused = outlines[0].has_gqa ? &outlines[0] : &outlines[1];
    const Outline *plain = outlines[0].has_gqa ? &outlines[1] : &outlines[0];
    if (fused->has_gqa && !plain->has_gqa &&
        (window || (fused->has_rope_in_gqa && !plain->interface->positions &&
                    !plain->takes_positions_from_mask)))
        limits.mid_row_padding = "GroupQueryAttention does not count padding after the prompt "
                                 "towards a sliding window or a position";
    return limits;
}

static const char *first_of(const char *a, const char *b)
{
    return a ? a : b;
}

/* Shortens the filler, or else skips a scenario that would overrun the context. */
static void fit_to_context(Scenario *scenario, int64_t context, int64_t spare_filler, Arena *arena)
{
    Generation *generation = &scenario->generation;
    int64_t length = (int64_t)strlen(generation->prompt_masks[0]) + generation->filler;
    for (const int64_t *step = generation->steps; *step; step++)
        length += *step;
    if (context == UNKNOWN_SIZE || length <= context)
        return;
    if (generation->filler && length - context <= spare_filler)
        generation->filler -= length - context;
    else
        scenario->skipped =
            arena_printf(arena, "the context is at most %" PRId64 " tokens", context);
}

static Scenarios decoder_scenarios(const Outline outlines[2], const InputPlan *input_plan,
                                   Arena *arena)
{
    int64_t window = longest_window(&outlines[0], longest_window(&outlines[1], 0));
    int64_t context = input_plan->context, spare_filler = window / 4;
    Limits limits = limits_of(outlines, input_plan, window, arena);
    const char *full = "111111111111", *right = "111111100000", *left = "000001111111";
    /* Just past 64, which is a tile of many kernels. */
    const char *long_prompt = "111111111111111111111111111111111111111111111111111111111111111111";
    if (context != UNKNOWN_SIZE && context < (int64_t)strlen(long_prompt))
        long_prompt = "111";
    const Scenario usual[] = {
        {.name = "prefill", .generation = {.prompt_masks = {long_prompt}}},
        {.name = "cached decode", .generation = {.prompt_masks = {"11111"}, .steps = {1, 1, 1}}},
        {.name = "chunked prefill",
         .skipped = limits.chunks,
         .generation = {.prompt_masks = {"1111"}, .steps = {9, 1}}},
        {.name = "batch",
         .skipped = limits.batch,
         .generation = {.prompt_masks = {"1111111", "1111111"}, .steps = {1, 1}}},
        {.name = "left padding",
         .skipped = first_of(limits.padding, limits.left_padding),
         .generation = {.prompt_masks = {left, full}, .steps = {1, 1}}},
        {.name = "right padding",
         .skipped = limits.padding,
         .generation = {.prompt_masks = {right, full}}},
        {.name = "right padding, decode",
         .skipped = first_of(limits.padding, limits.mid_row_padding),
         .generation = {.prompt_masks = {right, full}, .steps = {1, 1}}},
    };
    Scenarios scenarios = {0};
    for (size_t i = 0; i < COUNT(usual); i++)
        PUSH(arena, &scenarios, usual[i]);
    if (window)
        PUSH(arena, &scenarios,
             (Scenario){.name = "past the window",
                        .skipped = first_of(limits.window, limits.chunks),
                        .generation = {.prompt_masks = {"1"},
                                       .steps = {4, 1},
                                       .filler = window + spare_filler}});
    EACH (scenario, scenarios)
        fit_to_context(scenario, context, spare_filler, arena);
    return scenarios;
}

Scenarios choose_scenarios(const Model *const models[2], const Outline outlines[2],
                           InputPlan *input_plan, Arena *arena)
{
    *input_plan = (InputPlan){.specs = {.arena = arena}, .batch = 0, .context = UNKNOWN_SIZE};
    add_input_specs(input_plan, models[0], &outlines[0]);
    add_input_specs(input_plan, models[1], &outlines[1]);
    if (generates(&outlines[0]) && generates(&outlines[1]))
        return decoder_scenarios(outlines, input_plan, arena);
    Scenarios scenarios = {0};
    PUSH(arena, &scenarios, (Scenario){.name = "seeded inputs", .batch = 1, .length = 32});
    PUSH(arena, &scenarios, (Scenario){.name = "seeded inputs, batch", .batch = 2, .length = 64});
    return scenarios;
}
