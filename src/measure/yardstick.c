#include "measure/yardstick.h"

static bool record_predictions(const Bench *bench, const Callee *callee,
                               Model *const models[SUBJECTS], Sampling amount, Scoring *scoring)
{
    *scoring = plan_sampling(callee->graph, callee->plan, amount, bench->arena);
    scoring->takes_batches = true;
    if (!score_reference(callee, scoring) ||
        !scratch_open_spool(&bench->scratch->spool, bench->arena, bench->err))
        return false;
    /* Now that the text is known, a window takes one call. */
    scoring->is_sampled = false;
    scoring->goes_by_tokens = must_go_by_tokens(models, callee->plan, scoring->logits);
    scoring->spool = bench->scratch->spool.fd;
    return score_reference(callee, scoring);
}

bool record_yardstick(const Bench *bench, const Callee *callee, Model *const models[SUBJECTS],
                      const Workload *workload, Sampling amount, Yardstick *yardstick)
{
    const double repeatable_within = 1e-3;
    *yardstick = (Yardstick){0};
    if (workload->can_sample)
        return record_predictions(bench, callee, models, amount, &yardstick->scoring);
    Scenarios *scenarios = &yardstick->scenarios;
    *scenarios = scenarios_of(workload, bench->arena);
    scenarios->count = MIN(scenarios->count, (size_t)amount.windows);
    EACH (scenario, *scenarios)
        if (scenario->ids)
            scenario->prompt = MIN(scenario->prompt, amount.length);
    return record_reference(callee, *scenarios, repeatable_within, bench->arena,
                            &yardstick->recording);
}

bool measure_distance(const Callee *callee, Yardstick *yardstick, double *distance)
{
    if (yardstick->scoring.logits) {
        Quality quality = {0};
        bool ok = score_candidate(callee, &yardstick->scoring, &quality);
        *distance = quality.kl;
        return ok;
    }
    *distance = 0;
    for (size_t i = 0; i < yardstick->scenarios.count; i++) {
        double error;
        if (!measure_movement(callee, (Scenarios){.at = yardstick->scenarios.at + i, .count = 1},
                              &(Recording){.samples = yardstick->recording.samples + i},
                              (Measure){.quantile = 0.5}, &error))
            return false;
        *distance += error * error / (double)yardstick->scenarios.count;
    }
    return true;
}

void yardstick_free(const Bench *bench, Yardstick *yardstick)
{
    recording_free(&yardstick->recording);
    temporary_remove(&bench->scratch->spool);
}
