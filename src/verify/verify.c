#include "verify/verify.h"

#include "base/text.h"
#include "target/needs.h"
#include "verify/sizes.h"
#include "verify/trials.h"

#include <inttypes.h>

Finding overall_finding(const Verification *verification, size_t scenario)
{
    const Finding *first = NULL;
    EACH (trial, verification->trials) {
        const Finding *finding = trial->findings ? &trial->findings[scenario] : NULL;
        if (finding && finding->status == DIFFERS)
            return *finding;
        first = first ? first : finding;
    }
    return first ? *first : (Finding){.status = SKIPPED, .reason = "no trial ran"};
}

/* All that the user's files and options may be wrong about, before anything slow. */
static bool plan_scenarios(Verifier *verifier)
{
    const VerifyOptions *options = verifier->options;
    Arena *arena = verifier->arena;
    Error *err = verifier->err;
    Model *first = verifier->models[REFERENCE];
    CallPlan *plan = &verifier->plan;
    *plan = plan_calls(verifier->models, arena);
    GivenCalls given;
    Sequences tokens = {0};
    Quality *quality = &verifier->verification->quality;
    *quality = (Quality){.text = options->tokens, .max_kl = options->max_kl};
    if (!apply_input_shapes(options->input_shapes, first, plan, arena, err) ||
        !read_given_calls(options->inputs, first, plan, arena, &given, err) ||
        (options->tokens && !read_tokens(options->tokens, arena, &tokens, err)) ||
        !plan_scoring(verifier->models, plan, tokens, arena, &verifier->scoring, quality, err))
        return false;
    bool needs_tokens = options->tokens && !options->shares_tokens;
    if (quality->unmeasured && (needs_tokens || options->max_kl >= 0))
        return fail(err, "%s cannot be used: %s", needs_tokens ? "--tokens" : "--max-kl",
                    quality->unmeasured);
    solve_sizes(first, plan, USUAL_FREE_LENGTH, arena);
    /* A size that happened to fit is found out by another. */
    solve_sizes(first, plan, BATCH_FREE_LENGTH, arena);
    Ids text = tokens.count && verifier->scoring.windows.count ? verifier->scoring.windows.at[0]
                                                               : (Ids){0};
    verifier->scenarios = choose_scenarios(plan, given, text, arena);
    EACH (scenario, verifier->scenarios)
        PUSH(arena, &verifier->verification->scenarios, scenario->name);
    return true;
}

static bool open_runtime(Verifier *verifier)
{
    const VerifyOptions *options = verifier->options;
    verifier->runtime = runtime_open(options->library, options->workers.threads, verifier->err);
    if (!verifier->runtime)
        return false;
    const char *version = runtime_version(verifier->runtime);
    verifier->verification->runtime_version = arena_printf(verifier->arena, "%s", version);
    verifier->cpu = cpu_of(verifier->runtime, options->table);
    bool needs_ops = uses_own_operators(verifier->models[REFERENCE]) ||
                     uses_own_operators(verifier->models[CANDIDATE]);
    return !needs_ops ||
           runtime_add_operators(verifier->runtime, options->ops_library, verifier->err);
}

static const char *why_not_compared(const Verifier *verifier, const Output *out)
{
    const char *name = out->use.value->name;
    if (!output_named(verifier->models[REFERENCE]->graph, name))
        return "only the second model has it";
    if (!output_named(verifier->models[CANDIDATE]->graph, name))
        return "only the first model has it";
    EACH (value, out->graph->inputs) {
        const char *present = spec_of(&verifier->plan, (*value)->name)->present;
        if (present && equals(present, name))
            return "it is a state, and no scenario that compares states ran";
    }
    return dtype_is_number(out->declared->dtype) ? "no scenario that gives it ran"
                                                 : "it is not a tensor of numbers";
}

static void list_uncompared_outputs(Verifier *verifier)
{
    Arena *arena = verifier->arena;
    for (int side = REFERENCE; side < SUBJECTS; side++) {
        EACH (out, verifier->models[side]->graph->outputs) {
            const char *name = (*out)->use.value->name;
            void **slot = map_name_slot(&verifier->compared, name);
            if (*slot)
                continue;
            *slot = verifier;
            PUSH(arena, &verifier->verification->uncompared,
                 (Remark){.subject = arena_printf(arena, "%s", name),
                          .text = why_not_compared(verifier, *out)});
        }
    }
}

static void add_warnings(Verifier *verifier)
{
    Verification *verification = verifier->verification;
    Arena *arena = verifier->arena;
    Version target = verifier->options->version;
    if (target && verifier->cpu.version > target)
        PUSH(arena, &verification->warnings,
             arena_printf(arena,
                          "verified on ONNX Runtime %s, which is newer than the target, %s; "
                          "--ort-lib names another library",
                          verification->runtime_version, format_version(arena, target)));
    const CallPlan *plan = &verifier->plan;
    if (plan->context != plan->first_context && plan->context < LONG_PROMPT)
        PUSH(arena, &verification->warnings,
             arena_printf(arena,
                          "the second model takes only %" PRId64 " tokens, which is fewer than "
                          "the first, and too few for some scenarios",
                          plan->context));
    bool ran_as_written = false;
    EACH (trial, verification->trials)
        ran_as_written |= trial->findings && !equals(trial->name, "graph");
    if (!ran_as_written)
        PUSH(arena, &verification->warnings,
             "the graph and the weights were verified in f32, but the model could not be run as it "
             "is written");
}

/* The text makes other calls than the scenarios, so it may show what they missed. */
static bool diverges_without_rounding(const Verification *verification)
{
    static const double strict_tolerance = 1e-3, large_kl = 1e-2;
    const Quality *quality = &verification->quality;
    if (quality->unmeasured || verification->weights.worst || !(quality->kl > large_kl))
        return false;
    EACH (trial, verification->trials)
        if (equals(trial->name, quality->trial))
            return trial->tolerance <= strict_tolerance && trial->quantile == 1;
    return false;
}

static void conclude(Verifier *verifier)
{
    Verification *verification = verifier->verification;
    Quality *quality = &verification->quality;
    bool has_compared = false, differs = false;
    for (size_t i = 0; i < verification->scenarios.count; i++) {
        Status status = overall_finding(verification, i).status;
        has_compared |= status == SAME;
        differs |= status == DIFFERS;
    }
    if (!differs && diverges_without_rounding(verification))
        quality->fault = "nothing was rounded that would explain this divergence";
    quality->passes =
        quality->max_kl < 0 || (!quality->unmeasured && quality->kl <= quality->max_kl);
    verification->computes_alike =
        has_compared && !differs && verification->weights.passes && !quality->fault;
    verification->agrees = verification->computes_alike && quality->passes;
    list_uncompared_outputs(verifier);
    add_warnings(verifier);
}

static bool run_steps(Verifier *verifier)
{
    const VerifyOptions *options = verifier->options;
    for (int side = REFERENCE; side < SUBJECTS; side++) {
        verifier->models[side] = open_subject(verifier->subjects[side].file, true, verifier->err);
        if (!verifier->models[side])
            return false;
    }
    if (!plan_scenarios(verifier) || !open_runtime(verifier) ||
        !check_weights(verifier->subjects, options, &verifier->pairing, verifier->arena,
                       &verifier->verification->weights, verifier->err) ||
        !make_twins(&verifier->pairing, verifier->cpu, options->workers, verifier->has_twin,
                    verifier->err) ||
        !run_trials(verifier))
        return false;
    conclude(verifier);
    return true;
}

bool verify_models(const Subject subjects[2], const VerifyOptions *options, Scratch *scratch,
                   Arena *arena, Verification *verification, Error *err)
{
    *verification = (Verification){0};
    Verifier verifier = {.subjects = subjects,
                         .options = options,
                         .compared = {.arena = arena},
                         .scratch = scratch,
                         .arena = arena,
                         .verification = verification,
                         .err = err};
    bool ok = run_steps(&verifier);
    if (verifier.runtime)
        runtime_close(verifier.runtime);
    pairing_free(&verifier.pairing);
    for (int side = REFERENCE; side < SUBJECTS; side++)
        model_free(verifier.models[side]);
    return ok;
}
