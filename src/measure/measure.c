#include "measure/measure.h"

#include "measure/sensitivity.h"
#include "passes/passes.h"

bool check_workload(const Bench *bench, const char *file)
{
    Model *model = open_in_f32(bench, file);
    Workload workload;
    bool ok = model && plan_workload(bench, (Model *const[]){model, model}, &workload);
    model_free(model);
    return ok;
}

/* Sampling is several times as fast with it. Calls that the user gives may be padded in any way. */
static bool fuse_attention(const Bench *bench, Model *model)
{
    enum { LONGEST_TEXT = 1024 };
    const char *pass = "gqa";
    Settings settings = {.target = bench->cpu,
                         .is_version_given = true,
                         .keeps_up_to = bench->cpu.version,
                         .pads_right = true,
                         .max_seq_len = LONGEST_TEXT,
                         .workers = bench->options->workers};
    bool is_changed = false;
    return bench->options->inputs.count ||
           run_unreported(pipeline(), model, &(Selection){.only = {.at = &pass, .count = 1}},
                          &settings, &is_changed, bench->err);
}

static bool measure_model(const Bench *bench, Model *model, bool with_sensitivities,
                          const Blas *blas, Statistics *statistics)
{
    Workload workload;
    Callee callee;
    if (!fuse_attention(bench, model) ||
        !plan_workload(bench, (Model *const[]){model, model}, &workload))
        return false;
    bool must_sample = !workload.given.count && !workload.windows.count;
    if (must_sample && !(bench_load(bench, model, &workload.plan, &callee) &&
                         sample_workload(bench, &callee, &workload)))
        return false;
    UsedWeights weights = find_used_weights(model, bench->arena);
    return measure_moments(bench, model, weights, &workload, blas, statistics) &&
           (!with_sensitivities ||
            measure_sensitivities(bench, model, weights, &workload, blas, statistics));
}

bool measure_statistics(const Bench *bench, const char *file, bool with_sensitivities,
                        const Blas *blas, Statistics *statistics)
{
    Model *model = open_in_f32(bench, file);
    bool ok = model && measure_model(bench, model, with_sensitivities, blas, statistics);
    runtime_unload(bench->runtime);
    model_free(model);
    return ok;
}

/* The text is other than that of the statistics. */
static bool record_input(const Bench *bench, Examiner *examiner, Model *result)
{
    const Sampling amount = {.windows = 8, .length = 64, .seed = 3};
    examiner->reference = open_in_f32(bench, examiner->input);
    Model *const models[SUBJECTS] = {examiner->reference, result};
    Callee callee;
    return models[REFERENCE] && plan_workload(bench, models, &examiner->workload) &&
           bench_load(bench, models[REFERENCE], &examiner->workload.plan, &callee) &&
           record_yardstick(bench, &callee, models, &examiner->workload, amount,
                            &examiner->yardstick);
}

bool examine_result(const Bench *bench, Examiner *examiner, const char *file, double *distance)
{
    Model *result = open_in_f32(bench, file);
    Callee callee;
    bool ok = result && (examiner->reference || record_input(bench, examiner, result)) &&
              bench_load(bench, result, &examiner->workload.plan, &callee) &&
              measure_distance(&callee, &examiner->yardstick, distance);
    runtime_unload(bench->runtime);
    if (examiner->first_result)
        model_free(result);
    else
        examiner->first_result = result;
    return ok;
}

void examiner_free(const Bench *bench, Examiner *examiner)
{
    yardstick_free(bench, &examiner->yardstick);
    model_free(examiner->reference);
    model_free(examiner->first_result);
}
