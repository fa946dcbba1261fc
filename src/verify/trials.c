#include "verify/trials.h"

#include "base/text.h"
#include "target/support.h"
#include "verify/perturb.h"
#include "verify/tolerance.h"

#include <math.h>

/* A tie between experts tips for some tokens and not for others, while a fault shows for all. */
enum { SEEDS_FOR_CHOICES = 3 };

typedef struct Attempt {
    Verifier *verifier;
    int seed;
    Trial *trials[ON_A_DEVICE + 1]; /* by Setting; NULL for one that is not made */
    Recording of_model, of_twin;    /* the first model */
    bool has_scored;
} Attempt;

/* ---- Planning ---- */

static bool targets_cpu(const VerifyOptions *options)
{
    return options->provider && equals(options->provider, "cpu");
}

/* The target's provider, if it is one that the library may have beside the CPU's. */
static const char *device_of(const VerifyOptions *options)
{
    const Provider *provider =
        options->provider ? find_provider(options->table, options->provider) : NULL;
    return provider && !provider->is_onnx_standard && !targets_cpu(options) ? provider->name : NULL;
}

static bool has_twins(const Verifier *verifier)
{
    return verifier->has_twin[REFERENCE] || verifier->has_twin[CANDIDATE];
}

/* With the first model's own weights, the second as written would differ by their rounding. */
static bool holds_against_twin(const Verifier *verifier)
{
    return verifier->pairing.shares_quantized_weights && verifier->pairing.source == REFERENCE &&
           verifier->has_twin[REFERENCE];
}

static Arithmetic arithmetic_in(const Verifier *verifier, Setting setting)
{
    Model *const *models = setting == AS_TWINS ? verifier->pairing.models : verifier->models;
    Arithmetic arithmetic =
        combined_arithmetic(arithmetic_of(models[REFERENCE]), arithmetic_of(models[CANDIDATE]));
    arithmetic.coarsest_float =
        setting == AS_TWINS ? verifier->pairing.constant_precision : verifier->pairing.precision;
    return arithmetic;
}

static Trial plan_trial(const Verifier *verifier, Setting setting)
{
    static const Trial named[] = {
        [AS_TWINS] = {.name = "graph", .description = "both in f32, with equal rounded weights"},
        [AS_WRITTEN] = {.name = "as written", .description = "the runtime's optimizer is off"},
        [OPTIMIZED] = {.name = "optimized", .description = "the runtime's optimizer is on"},
        [ON_A_DEVICE] = {.description = "on the target's execution provider"},
    };
    Trial trial = named[setting];
    trial.provider = setting == ON_A_DEVICE ? device_of(verifier->options) : "cpu";
    trial.name = trial.name ? trial.name : trial.provider;
    derive_tolerance(arithmetic_in(verifier, setting), setting, &trial, verifier->arena);
    if (verifier->options->tolerance >= 0) {
        trial.tolerance = verifier->options->tolerance;
        trial.tolerance_reason = "from --tolerance";
    }
    return trial;
}

static bool has_fp8_cache(const Model *model)
{
    EACH_NODE (node, model->graph)
        if (node->op == OP_GroupQueryAttention && gqa_form(node).has_fp8_cache)
            return true;
    return false;
}

/* Why the second model cannot be judged as it is written, or NULL. */
static const char *obstacle_to(const Verifier *verifier, Setting setting)
{
    const char *device = device_of(verifier->options);
    if (setting == AS_TWINS)
        return NULL;
    if (verifier->pairing.shares_quantized_weights && verifier->pairing.source == CANDIDATE)
        return "only the first model is quantized; name it second to run it as written";
    if (has_fp8_cache(verifier->models[CANDIDATE]))
        return "an fp8 KV cache must be updated in place";
    if (setting == ON_A_DEVICE && !runtime_has_provider(verifier->runtime, device))
        return arena_printf(verifier->arena, "this build of ONNX Runtime has no %s provider",
                            device);
    return NULL;
}

static void plan_trials(Verifier *verifier, Trial *by_setting[ON_A_DEVICE + 1])
{
    Verification *verification = verifier->verification;
    Setting first = has_twins(verifier) ? AS_TWINS : AS_WRITTEN;
    Setting last = device_of(verifier->options) ? ON_A_DEVICE : OPTIMIZED;
    for (Setting setting = first; setting <= last; setting++) {
        Trial trial = plan_trial(verifier, setting);
        trial.skipped = obstacle_to(verifier, setting);
        PUSH(verifier->arena, &verification->trials, trial);
    }
    for (Setting setting = first; setting <= last; setting++)
        by_setting[setting] = &verification->trials.at[setting - first];
}

/* ---- Loading ---- */

static Callee callee_for(const Attempt *attempt, const Model *model)
{
    Verifier *verifier = attempt->verifier;
    return (Callee){.runtime = verifier->runtime,
                    .graph = model->graph,
                    .plan = &verifier->plan,
                    .seed = attempt->seed,
                    .err = verifier->err};
}

static bool fail_to_load(const Verifier *verifier, int side, const char *provider)
{
    return fail_in(verifier->err, "%s: ONNX Runtime %s cannot load it for %s",
                   verifier->subjects[side].name, runtime_version(verifier->runtime),
                   provider ? provider : "the CPU");
}

/* Loads a model that has no file yet. */
static bool load_twin(Verifier *verifier, int side, const Model *twin)
{
    runtime_unload(verifier->runtime);
    const char *path = scratch_write_model(&verifier->scratch->twin, twin,
                                           &verifier->options->workers, verifier->err);
    return path &&
           (runtime_load(verifier->runtime, path, (SessionSettings){0}, verifier->err) == LOADED ||
            fail_to_load(verifier, side, "the CPU, in f32"));
}

static bool load_as_twin(Verifier *verifier, int side)
{
    if (verifier->has_twin[side])
        return load_twin(verifier, side, verifier->pairing.models[side]);
    return runtime_load(verifier->runtime, verifier->subjects[side].file, (SessionSettings){0},
                        verifier->err) == LOADED ||
           fail_to_load(verifier, side, NULL);
}

/* The CPU's kernel throws as it loads the activations that only other providers have. */
static bool has_foreign_experts(const Model *model, const Target *cpu)
{
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (is_moe(node->op) && !target_has_all(cpu, node_needs(node)))
                return true;
    return false;
}

/* Sets *obstacle if the model is sound but for another provider. The CPU takes some such nodes, and
 * then ignores a part of them, so the capability table has a say too. */
static bool load_for_cpu(Verifier *verifier, int side, bool optimizes, const char **obstacle)
{
    LoadOutcome outcome = runtime_load(verifier->runtime, verifier->subjects[side].file,
                                       (SessionSettings){.optimizes = optimizes}, verifier->err);
    bool must_run =
        !verifier->has_twin[side] || (side == CANDIDATE && targets_cpu(verifier->options));
    *obstacle = NULL;
    Judge judge = judge_for(verifier->cpu.provider, verifier->arena);
    Support support = support_for(verifier->models[side], &judge);
    if (outcome != LOADED &&
        (must_run ||
         (outcome == NOT_LOADED && !has_foreign_experts(verifier->models[side], &verifier->cpu))))
        return fail_to_load(verifier, side, NULL);
    if (!must_run && support.node)
        *obstacle = arena_printf(verifier->arena, "cpu %s", support.obstacle);
    else if (outcome != LOADED)
        *obstacle = "cpu has no kernel for one of its nodes";
    return true;
}

/* ---- The first model ---- */

static bool wants_scoring(const Attempt *attempt)
{
    return attempt->verifier->scoring.logits && attempt->seed == 0 && !attempt->has_scored;
}

static bool record(Attempt *attempt, const Model *model, Recording *recording)
{
    Verifier *verifier = attempt->verifier;
    Callee callee = callee_for(attempt, model);
    double tolerance = verifier->verification->trials.at[0].tolerance;
    return record_reference(&callee, verifier->scenarios, tolerance, verifier->arena, recording) ||
           fail_in(verifier->err, "%s", verifier->subjects[REFERENCE].name);
}

/* The figures are an extra, unless the user has asked for them. */
static bool give_up_scoring(Verifier *verifier, int side)
{
    error_prefix(verifier->err, "%s", verifier->subjects[side].name);
    if (side == REFERENCE && (verifier->options->max_kl >= 0 || verifier->options->tokens))
        return false;
    verifier->scoring.logits = NULL;
    verifier->verification->quality.unmeasured =
        arena_printf(verifier->arena, "%s", verifier->err->message);
    return true;
}

static bool score_first(Attempt *attempt, const Model *model)
{
    Verifier *verifier = attempt->verifier;
    if (!wants_scoring(attempt))
        return true;
    EACH (scenario, verifier->scenarios)
        verifier->scoring.takes_batches |= scenario->batch > 1 && !scenario->skipped;
    if (!scratch_open_spool(&verifier->scratch->spool, verifier->arena, verifier->err))
        return verifier->options->max_kl < 0 && give_up_scoring(verifier, REFERENCE);
    verifier->scoring.spool = verifier->scratch->spool.fd;
    Callee callee = callee_for(attempt, model);
    return score_reference(&callee, &verifier->scoring) || give_up_scoring(verifier, REFERENCE);
}

/* For a first model that the CPU cannot run: its twin, but with its own weights. */
static bool run_stand_in(Attempt *attempt)
{
    Verifier *verifier = attempt->verifier;
    Model *model = open_own_twin(verifier->subjects[REFERENCE].file, false, verifier->cpu,
                                 verifier->options->workers, verifier->err);
    bool ok = model && load_twin(verifier, REFERENCE, model) && score_first(attempt, model);
    runtime_unload(verifier->runtime);
    writer_free(&verifier->scratch->twin);
    model_free(model);
    return ok;
}

/* Sampling takes many calls, which the optimizer makes up to 15 times as fast. It fails on some
 * sound exports in f16, though, and that is no fault of the second model. */
static bool load_first_for_scoring(Verifier *verifier)
{
    const char *file = verifier->subjects[REFERENCE].file;
    return runtime_load(verifier->runtime, file, (SessionSettings){.optimizes = true},
                        verifier->err) == LOADED ||
           runtime_load(verifier->runtime, file, (SessionSettings){0}, verifier->err) == LOADED ||
           fail_to_load(verifier, REFERENCE, NULL);
}

static bool run_first_model(Attempt *attempt)
{
    Verifier *verifier = attempt->verifier;
    if (verifier->has_twin[REFERENCE] &&
        !(load_as_twin(verifier, REFERENCE) &&
          record(attempt, verifier->pairing.models[REFERENCE], &attempt->of_twin)))
        return false;
    const Model *model = verifier->models[REFERENCE];
    const char *obstacle;
    if (!load_for_cpu(verifier, REFERENCE, false, &obstacle))
        return false;
    writer_free(&verifier->scratch->twin);
    if (obstacle)
        return !wants_scoring(attempt) || run_stand_in(attempt);
    return (holds_against_twin(verifier) || record(attempt, model, &attempt->of_model)) &&
           (!wants_scoring(attempt) ||
            (load_first_for_scoring(verifier) && score_first(attempt, model)));
}

/* ---- The second model ---- */

static const char *missing_output(const Verifier *verifier)
{
    EACH (out, verifier->models[REFERENCE]->graph->outputs)
        if (!output_named(verifier->models[CANDIDATE]->graph, (*out)->use.value->name))
            return (*out)->use.value->name;
    return NULL;
}

static bool has_difference(const Verifier *verifier, const Trial *trial)
{
    for (size_t i = 0; trial->findings && i < verifier->scenarios.count; i++)
        if (trial->findings[i].status == DIFFERS)
            return true;
    return false;
}

/* Marks the trial as skipped if the model is not for the CPU, or the device does not start. */
static bool load_second_model(Verifier *verifier, Setting setting, Trial *trial)
{
    if (setting == AS_TWINS)
        return load_as_twin(verifier, CANDIDATE);
    if (setting != ON_A_DEVICE)
        return load_for_cpu(verifier, CANDIDATE, setting == OPTIMIZED, &trial->skipped);
    SessionSettings settings = {.provider = trial->provider, .optimizes = true};
    LoadOutcome outcome = runtime_load(verifier->runtime, verifier->subjects[CANDIDATE].file,
                                       settings, verifier->err);
    if (outcome == NO_PROVIDER)
        trial->skipped = arena_printf(verifier->arena, "the provider does not start: %s",
                                      verifier->err->message);
    return outcome == LOADED || outcome == NO_PROVIDER ||
           fail_to_load(verifier, CANDIDATE, trial->provider);
}

static bool run_trial(Attempt *attempt, Setting setting)
{
    Verifier *verifier = attempt->verifier;
    Trial *trial = attempt->trials[setting];
    if (!trial || trial->skipped || (trial->findings && !has_difference(verifier, trial)))
        return true;
    if (!load_second_model(verifier, setting, trial))
        return false;
    if (trial->skipped)
        return true;
    bool takes_twin =
        setting == AS_TWINS ? attempt->of_twin.samples != NULL : !attempt->of_model.samples;
    Judging judging = {.options = verifier->options,
                       .scenarios = verifier->scenarios,
                       .reference = takes_twin ? &attempt->of_twin : &attempt->of_model,
                       .first = verifier->models[REFERENCE]->graph,
                       .takes_states = trial == verifier->verification->trials.at,
                       .missing_output = missing_output(verifier),
                       .compared = &verifier->compared,
                       .arena = verifier->arena};
    bool is_twin = setting == AS_TWINS && verifier->has_twin[CANDIDATE];
    Callee callee =
        callee_for(attempt, (is_twin ? verifier->pairing.models : verifier->models)[CANDIDATE]);
    if (!judge_candidate(&callee, &judging, trial))
        return fail_in(verifier->err, "%s (%s)", verifier->subjects[CANDIDATE].name, trial->name);
    if (!wants_scoring(attempt))
        return true;
    attempt->has_scored = true;
    verifier->verification->quality.trial = trial->name;
    return score_candidate(&callee, &verifier->scoring, &verifier->verification->quality) ||
           give_up_scoring(verifier, CANDIDATE);
}

/* Whether a trial failed by errors that a sensitive model might explain. */
static bool may_be_noise(const Verifier *verifier, const Trial *trial)
{
    for (size_t i = 0; trial && trial->findings && i < verifier->scenarios.count; i++)
        if (trial->findings[i].status == DIFFERS && isfinite(trial->findings[i].error))
            return verifier->options->tolerance < 0 && verifier->verification->weights.passes;
    return false;
}

/* The second model has no part in this, so no damage to it can widen its own tolerance. */
static bool measure_sensitivity(Attempt *attempt, Setting setting, double *movement)
{
    Verifier *verifier = attempt->verifier;
    const Trial *trial = attempt->trials[setting];
    Model *twin = verifier->pairing.models[REFERENCE];
    Callee callee = callee_for(attempt, twin);
    Measure measure = {.quantile = trial->quantile,
                       .takes_states = trial == verifier->verification->trials.at};
    set_noise(twin, noise_for(arithmetic_in(verifier, setting), setting));
    bool ok = load_twin(verifier, REFERENCE, twin) &&
              measure_movement(&callee, verifier->scenarios,
                               attempt->of_twin.samples ? &attempt->of_twin : &attempt->of_model,
                               measure, movement);
    set_noise(twin, 0);
    return ok;
}

/* Tries each failed trial again at the tolerance that the first model's sensitivity calls for, up
 * to the first that still fails. */
static bool allow_for_sensitivity(Attempt *attempt)
{
    Verifier *verifier = attempt->verifier;
    for (Setting setting = AS_TWINS; setting <= ON_A_DEVICE; setting++) {
        Trial *trial = attempt->trials[setting];
        double movement;
        if (!may_be_noise(verifier, trial))
            continue;
        if (!measure_sensitivity(attempt, setting, &movement))
            return false;
        bool is_strictest = trial == verifier->verification->trials.at;
        if (widen_tolerance(movement, setting, is_strictest, trial, verifier->arena) &&
            !run_trial(attempt, setting))
            return false;
        if (has_difference(verifier, trial))
            break;
    }
    return true;
}

/* The trial that is most like real use comes first, and so gives the figures of quality. */
static bool run_attempt(Attempt *attempt)
{
    const Setting order[] = {ON_A_DEVICE, OPTIMIZED, AS_WRITTEN, AS_TWINS};
    bool ok = run_first_model(attempt);
    for (size_t i = 0; ok && i < COUNT(order); i++)
        ok = run_trial(attempt, order[i]);
    ok = ok && allow_for_sensitivity(attempt);
    runtime_unload(attempt->verifier->runtime);
    recording_free(&attempt->of_model);
    recording_free(&attempt->of_twin);
    return ok;
}

bool run_trials(Verifier *verifier)
{
    Attempt attempt = {.verifier = verifier};
    plan_trials(verifier, attempt.trials);
    bool makes_choices = arithmetic_of(verifier->models[REFERENCE]).makes_choices;
    for (bool differs = true; differs; attempt.seed++) {
        if (!run_attempt(&attempt))
            return false;
        differs = false;
        EACH (trial, verifier->verification->trials)
            differs |= has_difference(verifier, trial);
        differs &= makes_choices && verifier->verification->weights.passes &&
                   attempt.seed + 1 < SEEDS_FOR_CHOICES;
    }
    return true;
}
