#include "job/gates.h"

#include "report/explanation.h"

PRINTF(3, 4) static void add_failure(Job *job, Run *run, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&job->arena, format, args);
    va_end(args);
    PUSH(&job->arena, &run->failures, text);
    job_tell(job, REWRITE_MESSAGE_FAILED_CHECK, text);
}

static void check_required_pass(Job *job, Run *run, const Tally *tally)
{
    size_t done = tally->taken + tally->already, left = tally->left.count;
    if (done && !left)
        return;
    if (tally->idle)
        add_failure(job, run, "--require %s: the pass did not run: %s", tally->pass, tally->idle);
    else if (!left)
        add_failure(job, run, "--require %s: the model has nothing that the pass applies to",
                    tally->pass);
    else
        add_failure(job, run, "--require %s: applied to only %zu of %zu %s", tally->pass, done,
                    done + left, tally->unit);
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
    if (job->options.strict && warnings.count)
        add_failure(job, run, "--strict: %zu warning%s", warnings.count, plural(warnings.count));
    EACH (tally, run->ledger->tallies)
        if (is_among(job->options.selection.require, (*tally)->pass))
            check_required_pass(job, run, *tally);
}

void check_verification(Job *job, Run *run)
{
    if (!run->verification->agrees)
        add_failure(job, run, "--verify: the result differs from the input");
}
