#include "job/calibrate.h"

#include "io/checksum.h"
#include "job/settings.h"
#include "measure/measure.h"

#include <inttypes.h>

static bool redraft(Job *job, Calibrator *calibrator, Effort effort, Draft *draft)
{
    calibrator->calibration.effort = effort;
    return make_draft(job, &calibrator->calibration, draft);
}

/* ---- The size ---- */

static bool refuse_size(Job *job, const Draft *smallest)
{
    uint64_t bytes = smallest->run.bytes_after;
    uint64_t kilobytes = (bytes + 999) / 1000;
    return fail(&job->err,
                "--max-size cannot be met: with --quantize %s, the least is %" PRIu64
                " bytes (--max-size %" PRIu64 ".%03" PRIu64 "MB)",
                job->options.format->name, bytes, kilobytes / 1000, kilobytes % 1000);
}

/* The pass reckons with the weights alone, so what else a choice changes is found by trying. */
static bool fit_size(Job *job, Calibrator *calibrator, Draft *draft)
{
    enum { ATTEMPTS = 8 };
    uint64_t limit = job->options.max_size, *spare = &calibrator->calibration.spare_bytes;
    uint64_t best_spare = 0, best_size = 0, least_failure = UINT64_MAX;
    *spare = 0;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (!redraft(job, calibrator, FIND_THE_SIZE, draft))
            return false;
        uint64_t size = draft->run.bytes_after;
        if (size > limit && attempt == 0)
            return refuse_size(job, draft);
        if (size == best_size && least_failure == UINT64_MAX)
            break;
        if (size > limit) {
            least_failure = *spare;
            *spare -= MIN(size - limit, (*spare - best_spare + 1) / 2);
            continue;
        }
        best_spare = *spare;
        best_size = size;
        *spare += MIN(limit - size, (least_failure - *spare) / 2);
    }
    *spare = best_spare;
    return true;
}

/* ---- The statistics ---- */

static bool reuse_statistics(Job *job, Calibrator *calibrator, uint64_t checksum)
{
    const char *path = job->options.statistics;
    Statistics *statistics = &calibrator->statistics;
    Source file;
    if (!source_open(&file, path, &job->err))
        return fail_in(&job->err, "%s", path);
    calibrator->has_opened_statistics = true;
    if (!open_statistics(file, &job->arena, statistics, &job->err))
        return false;
    if (statistics->model_checksum != checksum)
        return fail(&job->err, "%s: holds the statistics of another model than %s", path,
                    job->options.operands.at[0]);
    return statistics->has_sensitivities || !job->options.max_size ||
           fail(&job->err, "%s: has no sensitivities, which --max-size needs", path);
}

static bool measure_anew(Job *job, const Bench *bench, Calibrator *calibrator, const Model *model,
                         uint64_t checksum)
{
    const Options *options = &job->options;
    const char *input = options->operands.at[0], *path = options->save_statistics;
    Temporary *file = &job->scratch.statistics;
    Statistics *statistics = &calibrator->statistics;
    Readers readers = {0};
    EACH (source, model->sources)
        narrow_readers(&readers, &(*source)->status);
    if (!(path ? temporary_create(file, path, readers, &job->arena, &job->err)
               : scratch_open_spool(file, &job->arena, &job->err)))
        return false;
    *statistics = begin_statistics((Source){.path = path ? path : file->path, .fd = file->fd},
                                   checksum, &job->arena);
    if (!measure_statistics(bench, input, path || options->max_size, calibrator->calibration.blas,
                            statistics))
        return fail_in(&job->err, "%s", input);
    if (!finish_statistics(statistics, &job->err))
        return false;
    /* They are read back as a later run would, so that it gives the same bytes. */
    Source source = statistics->file;
    if (path) {
        if (!temporary_close(file, true, path, &job->err) ||
            !temporary_rename(file, path, &job->err))
            return false;
        if (!source_open(&source, path, &job->err))
            return fail_in(&job->err, "%s", path);
        calibrator->has_opened_statistics = true;
    }
    return open_statistics(source, &job->arena, statistics, &job->err);
}

static bool find_statistics(Job *job, const Bench *bench, Calibrator *calibrator,
                            const Model *model)
{
    uint64_t checksum;
    calibrator->calibration.statistics = &calibrator->statistics;
    return checksum_weights(model, &checksum, &job->err) &&
           (job->options.statistics ? reuse_statistics(job, calibrator, checksum)
                                    : measure_anew(job, bench, calibrator, model, checksum));
}

/* ---- The better of two ---- */

static bool examine_draft(Job *job, const Bench *bench, Examiner *examiner, const Draft *draft,
                          double *distance)
{
    const char *file = scratch_write_model(&job->scratch.result, draft->model,
                                           &bench->options->workers, &job->err);
    bool ok =
        file && (examine_result(bench, examiner, file, distance) ||
                 fail_in(&job->err, "--calibrate cannot compare its result with plain rounding"));
    writer_free(&job->scratch.result);
    return ok;
}

static bool keep_the_better(Job *job, const Bench *bench, Calibrator *calibrator, Draft *draft)
{
    Examiner examiner = {.input = job->options.operands.at[0]};
    CalibrationOutcome outcome = {.tokens = calibrator->statistics.tokens};
    bool ok = redraft(job, calibrator, ROUND_PLAINLY, draft) &&
              examine_draft(job, bench, &examiner, draft, &outcome.plain) &&
              redraft(job, calibrator, CALIBRATE, draft) &&
              examine_draft(job, bench, &examiner, draft, &outcome.calibrated);
    outcome.is_kl = examiner.workload.can_sample;
    outcome.is_used = outcome.calibrated <= outcome.plain;
    examiner_free(bench, &examiner);
    if (!ok || (!outcome.is_used && !redraft(job, calibrator, ROUND_PLAINLY, draft)))
        return false;
    if (job->options.max_size && draft->run.bytes_after > job->options.max_size)
        return fail(&job->err, "the result is %" PRIu64 " bytes above --max-size",
                    draft->run.bytes_after - job->options.max_size);
    if (!outcome.is_used)
        add_warning(&draft->ledger,
                    "calibration gave a worse result than plain rounding, so that is used");
    draft->run.calibration = arena_copy(&job->arena, &outcome, 1, sizeof outcome);
    return true;
}

/* ---- The steps ---- */

bool begin_calibration(Job *job, Calibrator *calibrator, Draft *draft)
{
    uint64_t limit = job->options.max_size;
    calibrator->calibration = (Calibration){.spool = &calibrator->spool, .fits_a_size = limit > 0};
    return redraft(job, calibrator, FIND_THE_SIZE, draft) &&
           (!limit || draft->run.bytes_after <= limit || refuse_size(job, draft));
}

static bool run_steps(Job *job, Bench *bench, Calibrator *calibrator, Draft *draft)
{
    const char *input = job->options.operands.at[0];
    Temporary *rounded = &job->scratch.rounded;
    calibrator->calibration.blas = blas_open(&job->arena, &job->err);
    if (!calibrator->calibration.blas || !bench_open(bench))
        return false;
    blas_use_threads(calibrator->calibration.blas, bench->options->workers.threads);
    if (!check_workload(bench, input))
        return fail_in(&job->err, "%s", input);
    if (!find_statistics(job, bench, calibrator, draft->model) ||
        (job->options.max_size && !fit_size(job, calibrator, draft)) ||
        !scratch_open_spool(rounded, &job->arena, &job->err))
        return false;
    calibrator->spool.file = (Source){.path = rounded->path, .fd = rounded->fd};
    return keep_the_better(job, bench, calibrator, draft);
}

bool calibrate(Job *job, Calibrator *calibrator, Draft *draft)
{
    if (!draft->ledger.quantized.count) {
        add_warning(&draft->ledger, "--calibrate is ignored: no weight was quantized");
        return true;
    }
    VerifyOptions options = job->options.verification;
    options.table = &job->table;
    options.workers = workers_for(&job->options);
    Bench bench = {
        .options = &options, .scratch = &job->scratch, .arena = &job->arena, .err = &job->err};
    bool ok = run_steps(job, &bench, calibrator, draft);
    bench_close(&bench);
    writer_free(&job->scratch.twin);
    return ok;
}

void calibrator_free(Calibrator *calibrator)
{
    if (calibrator->has_opened_statistics)
        source_close(&calibrator->statistics.file);
}
