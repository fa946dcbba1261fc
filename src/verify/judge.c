/* Every scenario runs, whatever either model is believed to accept. One in which they differ is let
 * off only on evidence, or on the user's own word. */
#include "verify/judge.h"

#include "base/text.h"
#include "model/guard.h"

#include <math.h>

static bool fail_in_scenario(const Callee *callee, const Scenario *scenario)
{
    const char *advice = callee->plan->generates || scenario->given
                             ? ""
                             : " (--input-shape and --inputs choose other inputs)";
    return fail_in(callee->err, "scenario '%s' on ONNX Runtime %s%s", scenario->name,
                   runtime_version(callee->runtime), advice);
}

/* The id in a guard's error, or NULL if the error is another. */
static const char *broken_assumption(const Error *err, Arena *arena)
{
    const char *at = strstr(err->message, GUARD_PREFIX);
    if (!at)
        return NULL;
    at += strlen(GUARD_PREFIX);
    return arena_printf(arena, "%.*s", (int)strcspn(at, ":"), at);
}

/* The assumption that the model's guard answers with NaN, among those that a scenario breaks. */
static const char *assumption_giving_nan(const Graph *graph, const Scenario *scenario)
{
    EACH_NODE (node, graph)
        if (node->op == OP_Gather && is_guard_check(node))
            EACH (id, scenario->breaks)
                if (strstr(node->name, *id))
                    return *id;
    return NULL;
}

/* ---- The first model ---- */

/* A model that differs from itself cannot be compared with another. */
static bool check_repeatable(const Callee *callee, const Scenario *scenario, Samples first,
                             double tolerance)
{
    Arena arena = {0};
    Samples again;
    bool ok =
        record_scenario(callee, scenario, &arena, &again) &&
        (compare_samples(first, (Samples){0}, again, (Measure){.quantile = 1}, &arena).error <=
             tolerance ||
         fail(callee->err, "the model gives different results each time it runs"));
    arena_free(&arena);
    return ok;
}

static const char *why_first_refuses(const Callee *callee, Arena *arena)
{
    const char *id = broken_assumption(callee->err, arena);
    if (id)
        return arena_printf(arena, "the first model refuses it, as it assumes %s", id);
    return callee->plan->generates ? "the first model refuses these calls"
                                   : "the first model refuses these sizes";
}

bool record_reference(const Callee *callee, Scenarios scenarios, double tolerance, Arena *arena,
                      Recording *recording)
{
    recording->samples = NEW(&recording->arena, Samples, scenarios.count);
    bool has_repeated = false;
    EACH (scenario, scenarios) {
        Samples *samples = &recording->samples[scenario - scenarios.at];
        if (scenario->skipped)
            continue;
        bool ran = record_scenario(callee, scenario, &recording->arena, samples) &&
                   (has_numbers(*samples) ||
                    fail(callee->err, "the model has no numeric output to compare"));
        if (ran && !has_repeated && !check_repeatable(callee, scenario, *samples, tolerance))
            return fail_in_scenario(callee, scenario);
        has_repeated |= ran;
        if (!ran && scenario->is_essential)
            return fail_in_scenario(callee, scenario);
        if (!ran)
            scenario->skipped = why_first_refuses(callee, arena);
    }
    return has_repeated || fail(callee->err, "no scenario fits the model; give --inputs");
}

void recording_free(Recording *recording)
{
    arena_free(&recording->arena);
    *recording = (Recording){0};
}

bool measure_movement(const Callee *callee, Scenarios scenarios, const Recording *recording,
                      Measure measure, double *movement)
{
    bool ok = true;
    *movement = 0;
    for (size_t i = 0; ok && i < scenarios.count; i++) {
        if (scenarios.at[i].skipped)
            continue;
        Arena arena = {0};
        Samples moved;
        ok = record_scenario(callee, &scenarios.at[i], &arena, &moved);
        *movement = fmax(
            *movement,
            compare_samples(recording->samples[i], (Samples){0}, moved, measure, &arena).error);
        arena_free(&arena);
    }
    return ok;
}

/* ---- The second model ---- */

typedef struct Case {
    const Callee *callee;
    const Judging *judging;
    const Trial *trial;
    const Scenario *scenario;
    Samples expected, actual;
    Measure measure;
} Case;

/* `id` is that of an assumption, or NULL. */
static Finding skipped(const Case *at, const char *reason, const char *id)
{
    return (Finding){.status = SKIPPED,
                     .reason =
                         id ? arena_printf(at->judging->arena, "%s (%s)", reason, id) : reason};
}

static bool agree(const Case *at, Samples preferred, Samples actual, Measure measure)
{
    return compare_samples(at->expected, preferred, actual, measure, at->judging->arena).error <=
           at->trial->tolerance;
}

static bool may_refuse(const Case *at, const char *id)
{
    const Strings *announced = at->judging->options->announced;
    return is_among(at->scenario->breaks, id) && (!announced || is_among(*announced, id));
}

static Finding refused(const Case *at, const char *id)
{
    if (equals(id, "right-padding"))
        return skipped(at, "the second model refuses it: it takes padding on the right", id);
    if (equals(id, "mid-row-padding"))
        return skipped(at, "the second model refuses padding after the prompt", id);
    return skipped(at, "the second model refuses it", id);
}

/* What the first model gives for the same tokens of row 0 without their padding. */
static Samples unpadded_results(const Case *at)
{
    bool has_them = at->callee->plan->generates && is_padded(at->scenario);
    return has_them ? at->judging->reference->samples[0] : (Samples){0};
}

/* Few models refuse all padding, so that excuses nothing by itself. */
static bool breaks_a_usual_assumption(const Scenario *scenario)
{
    return scenario->breaks.count > (is_among(scenario->breaks, "no-padding") ? 1U : 0U);
}

/* For a scenario in which the two differ. */
static Finding excuse(const Case *at, Finding finding)
{
    const Scenario *scenario = at->scenario;
    Samples unpadded = unpadded_results(at);
    const char *id = assumption_giving_nan(at->callee->graph, scenario);
    Measure without_nan = at->measure;
    without_nan.takes_nan_as_refusal = true;
    if (id && may_refuse(at, id) && agree(at, (Samples){0}, at->actual, without_nan))
        return refused(at, id);
    if (is_among(scenario->breaks, "mid-row-padding") && unpadded.count &&
        agree(at, unpadded, at->actual, at->measure))
        return skipped(at,
                       "the first model counts padding after the prompt; the second gives what "
                       "the first does without it",
                       "mid-row-padding");
    /* Under left padding GroupQueryAttention gives arbitrary numbers, which no rewrite keeps. */
    if (at->callee->plan->first_has_gqa && breaks_a_usual_assumption(scenario) && unpadded.count &&
        !agree(at, unpadded, at->expected, at->measure))
        return skipped(at, "the first model itself gives other results with this padding", NULL);
    EACH (broken, scenario->breaks)
        if (is_among(at->judging->options->assumed, *broken))
            return skipped(at, "it differs, and lies outside an assumption", *broken);
    if (scenario->given && breaks_a_usual_assumption(scenario))
        finding.worst =
            arena_printf(at->judging->arena,
                         "%s; a fused model keeps padding at the end of its KV cache (--assume %s)",
                         finding.worst, scenario->breaks.at[0]);
    return finding;
}

static Finding judge_results(const Case *at)
{
    const Judging *judging = at->judging;
    if (judging->missing_output || !at->actual.count)
        return (Finding){.status = DIFFERS,
                         .error = INFINITY,
                         .worst =
                             arena_printf(judging->arena, "output '%s', which is missing",
                                          judging->missing_output ? judging->missing_output
                                                                  : at->expected.at[0].output)};
    EACH (sample, at->actual)
        if (!sample->is_state || judging->takes_states)
            *map_name_slot(judging->compared, sample->output) = judging->compared;
    Finding finding =
        compare_samples(at->expected, (Samples){0}, at->actual, at->measure, judging->arena);
    finding.status = finding.error <= at->trial->tolerance ? SAME : DIFFERS;
    return finding.status == SAME ? finding : excuse(at, finding);
}

/* Fails unless the error is a refusal, rightful or not. */
static bool judge_error(const Case *at, Finding *finding)
{
    Arena *arena = at->judging->arena;
    const char *id = broken_assumption(at->callee->err, arena);
    /* This one the operator checks itself. */
    if (!id && strstr(at->callee->err->message, "GroupQueryAttention") &&
        may_refuse(at, "batch-continuation"))
        id = "batch-continuation";
    if (!id)
        return fail_in_scenario(at->callee, at->scenario);
    *finding =
        may_refuse(at, id)
            ? refused(at, id)
            : (Finding){.status = DIFFERS,
                        .error = INFINITY,
                        .worst = arena_printf(arena, "a call that the guard refuses (%s)", id)};
    return true;
}

/* Only the outputs that both models have can be compared. */
static Samples shared_with(Samples actual, const Graph *first, Arena *arena)
{
    Samples shared = {0};
    EACH (sample, actual)
        if (output_named(first, sample->output))
            PUSH(arena, &shared, *sample);
    return shared;
}

bool judge_candidate(const Callee *callee, const Judging *judging, Trial *trial)
{
    bool is_first_attempt = !trial->findings, ok = true;
    if (is_first_attempt)
        trial->findings = NEW(judging->arena, Finding, judging->scenarios.count);
    for (size_t i = 0; ok && i < judging->scenarios.count; i++) {
        const Scenario *scenario = &judging->scenarios.at[i];
        Finding *finding = &trial->findings[i];
        if (!is_first_attempt && (finding->status != DIFFERS || scenario->skipped))
            continue;
        if (scenario->skipped) {
            *finding = (Finding){.status = SKIPPED, .reason = scenario->skipped};
            continue;
        }
        Case at = {.callee = callee,
                   .judging = judging,
                   .trial = trial,
                   .scenario = scenario,
                   .expected = judging->reference->samples[i],
                   .measure = {.quantile = trial->quantile, .takes_states = judging->takes_states}};
        Arena arena = {0};
        bool ran = record_scenario(callee, scenario, &arena, &at.actual);
        at.actual = shared_with(at.actual, judging->first, &arena);
        if (ran)
            *finding = judge_results(&at);
        else
            ok = judge_error(&at, finding);
        arena_free(&arena);
    }
    return ok;
}
