#include "job/verification.h"

#include "job/settings.h"
#include "job/targeting.h"

/* The user has been told what the result assumes. What it does not check itself, it may get wrong.
 */
static void take_from_run(VerifyOptions *options, const Run *run, Arena *arena)
{
    Strings *announced = NEW(arena, Strings, 1);
    EACH (assumption, run->ledger->assumptions) {
        PUSH(arena, announced, assumption->id);
        if (!assumption->is_guarded)
            PUSH(arena, &options->assumed, assumption->id);
    }
    /* A guard that the input had already is not announced again, but then the input refuses too. */
    options->announced = announced;
    options->provider = run->target.provider->name;
    options->version = MAX(run->target.version, run->minimum_version);
}

bool verify_for_job(Job *job, const Subject subjects[2], const Run *run, Verification *verification)
{
    const Options *given = &job->options;
    VerifyOptions options = given->verification;
    options.table = &job->table;
    options.workers = workers_for(given);
    options.shares_tokens = given->calibrates;
    if (run) {
        take_from_run(&options, run, &job->arena);
    } else {
        options.provider = given->ep;
        options.version = given->ort_version;
        if (given->ep && !provider_named(&job->table, given->ep, &job->err))
            return false;
    }
    bool ok =
        verify_models(subjects, &options, &job->scratch, &job->arena, verification, &job->err);
    writer_free(&job->scratch.twin);
    temporary_remove(&job->scratch.spool);
    if (ok)
        EACH (warning, verification->warnings)
            job_tell(job, REWRITE_MESSAGE_WARNING, *warning);
    return ok;
}
