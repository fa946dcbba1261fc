#include "job/gates.h"

#include "report/explanation.h"

/* `failure` is NULL if the check passes. */
static void add_gate(Job *job, Run *run, const char *option, const char *failure)
{
    PUSH(&job->arena, &run->gates, (Gate){.option = option, .failure = failure});
    if (!failure)
        return;
    const char *text = arena_printf(&job->arena, "%s: %s", option, failure);
    PUSH(&job->arena, &run->failures, text);
    job_tell(job, REWRITE_MESSAGE_FAILED_CHECK, text);
}

static const char *shortfall_of(const Tally *tally, Arena *arena)
{
    size_t done = tally->taken + tally->already, left = tally->left.count;
    if (done && !left)
        return NULL;
    if (tally->idle)
        return arena_printf(arena, "the pass did not run: %s", tally->idle);
    if (!left)
        return "the model has nothing that the pass applies to";
    return arena_printf(arena, "applied to only %zu of %zu %s", done, done + left, tally->unit);
}

static void check_required_pass(Job *job, Run *run, const Tally *tally)
{
    /* Another model of the folder may have what the pass is for. */
    if (job->part && job->part->has_siblings && !tally->left.count && !tally->idle &&
        !tally->taken && !tally->already)
        return;
    const char *shortfall = shortfall_of(tally, &job->arena);
    add_gate(job, run, arena_printf(&job->arena, "--require %s", tally->pass), shortfall);
    if (!shortfall)
        return;
    Buffer reasons = {0};
    print_explanation(&reasons, tally);
    if (reasons.size)
        job_tell(job, REWRITE_MESSAGE_DETAIL, reasons.bytes);
    buffer_free(&reasons);
}

void check_ledger(Job *job, Run *run)
{
    Strings warnings = run->ledger->warnings;
    EACH (warning, warnings)
        job_tell(job, REWRITE_MESSAGE_WARNING, *warning);
    const char *count =
        arena_printf(&job->arena, "%zu warning%s", warnings.count, plural(warnings.count));
    if (job->options.strict)
        add_gate(job, run, "--strict", warnings.count ? count : NULL);
    EACH (tally, run->ledger->tallies)
        if (is_among(job->options.selection.require, (*tally)->pass))
            check_required_pass(job, run, *tally);
}

void check_verification(Job *job, Run *run)
{
    const Verification *verification = run->verification;
    const Quality *quality = &verification->quality;
    add_gate(job, run, "--verify",
             verification->computes_alike ? NULL : "the result differs from the input");
    if (quality->max_kl < 0)
        return;
    const char *excess = quality->unmeasured
                             ? quality->unmeasured
                             : arena_printf(&job->arena, "the KL divergence is %.3g", quality->kl);
    add_gate(job, run, arena_printf(&job->arena, "--max-kl %g", quality->max_kl),
             quality->passes ? NULL : excess);
}
