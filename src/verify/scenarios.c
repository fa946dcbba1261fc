#include "verify/scenarios.h"

#include "base/text.h"

#include <inttypes.h>

/* A CPU takes minutes to get past a window of this many tokens. */
enum { LONGEST_WINDOW = 8192 };
enum { SHORT_PROMPT = 3, PADDED_PROMPT = 12, PADDING = 5 };

static const char NO_MASK[] = "the models take no attention mask";

static int64_t length_of(const Scenario *scenario)
{
    int64_t length = scenario->past + scenario->prompt + scenario->filler;
    for (int i = 0; i < MOST_STEPS; i++)
        length += scenario->steps[i];
    return length;
}

/* Shortens the filler, or else skips a scenario that would overrun the context. */
static void fit_to_context(Scenario *scenario, const CallPlan *plan, Arena *arena)
{
    int64_t excess = length_of(scenario) - plan->context;
    if (plan->context == UNKNOWN_SIZE || excess <= 0)
        return;
    if (scenario->filler && excess <= scenario->filler - plan->window)
        scenario->filler -= excess;
    else
        scenario->skipped =
            arena_printf(arena, "the context is at most %" PRId64 " tokens", plan->context);
}

/* See docs/attention.md. */
static void name_broken_assumptions(Scenario *scenario, const CallPlan *plan, Arena *arena)
{
    if (scenario->left_padding)
        PUSH(arena, &scenario->breaks, "right-padding");
    if (is_padded(scenario))
        PUSH(arena, &scenario->breaks, "no-padding");
    if (scenario->right_padding && scenario->steps[0])
        PUSH(arena, &scenario->breaks, "mid-row-padding");
    if (is_padded(scenario) && plan->length == 1)
        PUSH(arena, &scenario->breaks, "padding-first-call");
    if (scenario->batch > 1 && scenario->steps[0] > 1 && plan->length != 1)
        PUSH(arena, &scenario->breaks, "batch-continuation");
}

/* A KV cache from a file may have padding where a fused model would have left none. */
static Strings assumptions_broken_by(const GivenCall *call, Arena *arena)
{
    return split_words(arena, call->past && call->has_padding ? "cache-fed-back" : "", " ");
}

static int64_t first_prompt(const CallPlan *plan, int64_t usual)
{
    if (plan->prompt)
        return plan->prompt;
    return plan->context != UNKNOWN_SIZE && plan->context < usual ? MIN(SHORT_PROMPT, plan->context)
                                                                  : usual;
}

static void add_decoder_scenarios(const CallPlan *plan, Scenarios *scenarios, Arena *arena)
{
    const char *no_padding = plan->has_mask ? NULL : NO_MASK;
    const Scenario usual[] = {
        {.name = "prefill", .is_essential = true, .prompt = first_prompt(plan, LONG_PROMPT)},
        {.name = "cached decode",
         .is_essential = true,
         .prompt = 5,
         .steps = {1, 1, 1},
         .compares_states = true},
        {.name = "chunked prefill", .prompt = 4, .steps = {9, 1}},
        {.name = "batch",
         .skipped = plan->batch == 1 ? "the batch size is fixed at 1" : NULL,
         .batch = 2,
         .prompt = 7,
         .steps = {1, 1}},
        {.name = "left padding",
         .skipped = no_padding,
         .batch = 2,
         .prompt = PADDED_PROMPT,
         .left_padding = PADDING,
         .steps = {1, 1}},
        {.name = "right padding",
         .skipped = no_padding,
         .batch = 2,
         .prompt = PADDED_PROMPT,
         .right_padding = PADDING},
        {.name = "right padding, decode",
         .skipped = no_padding,
         .batch = 2,
         .prompt = PADDED_PROMPT,
         .right_padding = PADDING,
         .steps = {1, 1}},
    };
    for (size_t i = 0; i < COUNT(usual); i++)
        PUSH(arena, scenarios, usual[i]);
    if (plan->has_source_mask)
        PUSH(arena, scenarios,
             (Scenario){.name = "padded source",
                        .batch = 2,
                        .prompt = 3,
                        .steps = {1, 1},
                        .pads_source = true});
    /* A cache of zeros reaches far positions at no cost. */
    enum { FAR_POSITION = 2048, FAR_PROMPT = 8 };
    int64_t far = shorter(FAR_POSITION, plan->context) - FAR_PROMPT - 1;
    if (plan->has_only_kv_caches && !plan->has_source_mask && far > LONG_PROMPT)
        PUSH(arena, scenarios,
             (Scenario){.name = "far positions", .past = far, .prompt = FAR_PROMPT, .steps = {1}});
    if (!plan->window)
        return;
    Scenario past = {.name = "past the window",
                     .prompt = 1,
                     .filler = plan->window + plan->window / 4,
                     .steps = {4, 1}};
    if (plan->window > LONGEST_WINDOW)
        past.skipped = arena_printf(
            arena, "a sliding window of %" PRId64 " tokens would take too long to test",
            plan->window);
    PUSH(arena, scenarios, past);
}

static void add_single_calls(const CallPlan *plan, Scenarios *scenarios, Arena *arena)
{
    int64_t fixed = plan->length ? plan->length : plan->prompt;
    int64_t prompt = fixed ? fixed : first_prompt(plan, USUAL_FREE_LENGTH);
    PUSH(arena, scenarios,
         (Scenario){.name = "seeded inputs", .is_essential = true, .prompt = prompt});
    PUSH(arena, scenarios,
         (Scenario){.name = "seeded inputs, batch",
                    .batch = 2,
                    .prompt = fixed ? fixed : shorter(2 * prompt, plan->context),
                    .free_length = BATCH_FREE_LENGTH,
                    .takes_else_branch = true});
    int64_t padding = prompt * PADDING / PADDED_PROMPT;
    if (!plan->has_mask || !padding)
        return;
    PUSH(arena, scenarios,
         (Scenario){.name = "left padding", .batch = 2, .prompt = prompt, .left_padding = padding});
    PUSH(arena, scenarios,
         (Scenario){
             .name = "right padding", .batch = 2, .prompt = prompt, .right_padding = padding});
}

Scenario scenario_for_call(const CallPlan *plan, const GivenCall *call, int64_t usual_prompt,
                           Arena *arena)
{
    return (Scenario){.name = call->name,
                      .is_essential = true,
                      .past = call->past,
                      .breaks = assumptions_broken_by(call, arena),
                      .batch = call->batch ? call->batch : MAX(plan->batch, 1),
                      .prompt = call->length ? call->length : usual_prompt,
                      .free_length = USUAL_FREE_LENGTH,
                      .given = call};
}

Scenarios choose_scenarios(const CallPlan *plan, GivenCalls given, Ids text, Arena *arena)
{
    Scenarios scenarios = {0};
    if (plan->generates && plan->length <= 1)
        add_decoder_scenarios(plan, &scenarios, arena);
    else
        add_single_calls(plan, &scenarios, arena);
    if (text.count)
        PUSH(arena, &scenarios,
             (Scenario){.name = "given tokens", .prompt = (int64_t)text.count - 1, .ids = text.at});
    EACH (scenario, scenarios) {
        scenario->batch = plan->batch ? plan->batch : MAX(scenario->batch, 1);
        scenario->free_length = MAX(scenario->free_length, USUAL_FREE_LENGTH);
        /* Inputs are given where made-up ones will not do. */
        scenario->is_essential &= !given.count;
        name_broken_assumptions(scenario, plan, arena);
        if (plan->generates)
            fit_to_context(scenario, plan, arena);
    }
    int64_t usual_prompt = plan->length ? plan->length : scenarios.at[0].prompt;
    EACH (call, given)
        PUSH(arena, &scenarios, scenario_for_call(plan, call, usual_prompt, arena));
    return scenarios;
}
