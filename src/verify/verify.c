#include "verify/verify.h"

#include "base/text.h"
#include "survey/interface.h"
#include "target/needs.h"
#include "verify/scenarios.h"
#include "verify/tolerance.h"

#include <math.h>
#include <stdlib.h>

typedef enum Side { REFERENCE, CANDIDATE } Side;

typedef struct Verifier {
    const Subject *subjects;
    Outline outlines[2];
    InputPlan input_plan;
    Scenarios scenarios;
    Samples *samples[2]; /* by scenario */
    Runtime *runtime;
    Arena *arena;
    Error *err;
} Verifier;

static double relative_error(const Sample *expected, const Sample *actual)
{
    if (expected->count != actual->count)
        return INFINITY;
    double difference = 0, size = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        double a = expected->numbers[i], b = actual->numbers[i];
        if (a != b && (expected->is_exact || isnan(a) != isnan(b) || isinf(a) || isinf(b)))
            return INFINITY;
        difference += isfinite(a) ? (a - b) * (a - b) : 0;
        size += isfinite(a) ? a * a : 0;
    }
    return difference > 0 ? sqrt(difference / size) : 0;
}

static int compare_errors(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    if (left == right)
        return 0;
    return left < right ? -1 : 1;
}

/* Every sample of the second model needs one of the first. The first may have more tokens. */
static Finding compare(Samples expected, Samples actual, bool takes_median, Arena *arena)
{
    Map by_key = {.arena = arena};
    EACH (sample, expected)
        *map_name_slot(&by_key, sample->key) = sample;
    Finding finding = {.worst = ""};
    double *errors = NEW(arena, double, actual.count);
    EACH (sample, actual) {
        const Sample *own = map_get_name(&by_key, sample->key);
        double error = own ? relative_error(own, sample) : INFINITY;
        if (error > finding.error)
            finding = (Finding){.error = error, .worst = sample->key};
        errors[sample - actual.at] = isnan(error) ? INFINITY : error;
    }
    qsort(errors, actual.count, sizeof *errors, compare_errors);
    if (takes_median && actual.count && isfinite(finding.error))
        finding.error = errors[actual.count / 2];
    return finding;
}

static bool has_numbers(Samples samples)
{
    EACH (sample, samples)
        for (int64_t i = 0; i < sample->count; i++)
            if (!isnan(sample->numbers[i]))
                return true;
    return false;
}

static bool run_scenario(Verifier *verifier, Side side, const Scenario *scenario, Samples *samples)
{
    ModelRun run = {.runtime = verifier->runtime,
                    .model = verifier->subjects[side].model,
                    .outline = &verifier->outlines[side],
                    .input_plan = &verifier->input_plan,
                    .arena = verifier->arena,
                    .err = verifier->err};
    bool ok = scenario->generation.prompt_masks[0]
                  ? run_generation(&run, &scenario->generation)
                  : call_once(&run, scenario->batch, scenario->length);
    *samples = run.samples;
    return ok && (side == CANDIDATE || has_numbers(*samples) ||
                  fail(verifier->err, "the model has no numeric output to compare"));
}

/* A model that differs from itself cannot be compared with another. */
static bool check_repeatable(Verifier *verifier, const Scenario *scenario, Samples first,
                             double tolerance)
{
    Samples again;
    return run_scenario(verifier, REFERENCE, scenario, &again) &&
           (compare(first, again, false, verifier->arena).error <= tolerance ||
            fail(verifier->err, "the model gives different results each time it runs"));
}

static bool run_model(Verifier *verifier, Side side, double tolerance)
{
    const Subject *subject = &verifier->subjects[side];
    const char *name = subject->model->path, *version = runtime_version(verifier->runtime);
    if (!runtime_load(verifier->runtime, subject->file, verifier->err))
        return fail_in(verifier->err, "%s: ONNX Runtime %s cannot load it for the CPU", name,
                       version);
    Samples *samples = NEW(verifier->arena, Samples, verifier->scenarios.count);
    verifier->samples[side] = samples;
    for (size_t i = 0; i < verifier->scenarios.count; i++) {
        Scenario *scenario = &verifier->scenarios.at[i];
        if (scenario->skipped)
            continue;
        bool ran = run_scenario(verifier, side, scenario, &samples[i]);
        if (ran && side == REFERENCE && i == 0)
            ran = check_repeatable(verifier, scenario, samples[i], tolerance);
        if (ran)
            continue;
        /* A signature does not say whether a batch is allowed, but the first model does. */
        if (side == CANDIDATE || i == 0 || scenario->generation.prompt_masks[0])
            return fail_in(verifier->err, "%s: scenario '%s' on ONNX Runtime %s", name,
                           scenario->name, version);
        scenario->skipped = "the first model refuses these sizes";
    }
    return true;
}

/* The name of an output of the first model that the second lacks, or NULL. */
static const char *missing_output(const Graph *first, const Graph *second, Arena *arena)
{
    Map names = {.arena = arena};
    EACH (out, second->outputs)
        *map_name_slot(&names, (*out)->use.value->name) = *out;
    EACH (out, first->outputs)
        if (!map_get_name(&names, (*out)->use.value->name))
            return (*out)->use.value->name;
    return NULL;
}

static void judge(const Verifier *verifier, Verification *verification)
{
    Arena *arena = verifier->arena;
    const char *missing = missing_output(verifier->subjects[0].model->graph,
                                         verifier->subjects[1].model->graph, arena);
    verification->agrees = true;
    for (size_t i = 0; i < verifier->scenarios.count; i++) {
        const Scenario *scenario = &verifier->scenarios.at[i];
        Finding finding = compare(verifier->samples[0][i], verifier->samples[1][i],
                                  verification->takes_median, arena);
        if (!scenario->skipped && (missing || !verifier->samples[1][i].count))
            finding = (Finding){.error = INFINITY,
                                .worst = arena_printf(arena, "output '%s', which is missing",
                                                      missing ? missing : "")};
        finding.scenario = scenario->name;
        finding.skipped = scenario->skipped;
        finding.agrees = finding.error <= verification->tolerance;
        verification->agrees &= finding.agrees;
        PUSH(arena, &verification->findings, finding);
    }
}

bool verify_models(const Subject subjects[2], const VerifyOptions *options, Arena *arena,
                   Verification *verification, Error *err)
{
    /* What the passes say of their result is what is being judged. */
    find_interface(subjects[0].model);
    find_interface(subjects[1].model);
    Verifier verifier = {.subjects = subjects,
                         .outlines = {outline_model(subjects[0].model, arena),
                                      outline_model(subjects[1].model, arena)},
                         .runtime = runtime_open(options->library, options->threads, err),
                         .arena = arena,
                         .err = err};
    if (!verifier.runtime)
        return false;
    *verification = (Verification){.runtime_version =
                                       arena_printf(arena, "%s", runtime_version(verifier.runtime)),
                                   .tolerance = options->tolerance,
                                   .tolerance_reason = "from --tolerance"};
    if (options->tolerance < 0)
        derive_tolerance((const Model *[]){subjects[0].model, subjects[1].model}, verification,
                         arena);
    verifier.scenarios = choose_scenarios((const Model *[]){subjects[0].model, subjects[1].model},
                                          verifier.outlines, &verifier.input_plan, arena);
    bool needs_ops = uses_own_operators(subjects[0].model) || uses_own_operators(subjects[1].model);
    bool ok = (!needs_ops || runtime_add_operators(verifier.runtime, options->ops_library, err)) &&
              run_model(&verifier, REFERENCE, verification->tolerance) &&
              run_model(&verifier, CANDIDATE, verification->tolerance);
    runtime_close(verifier.runtime);
    if (ok)
        judge(&verifier, verification);
    return ok;
}
