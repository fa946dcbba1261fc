/* --calibrate: finds each candidate's statistics, and rounds its weight by them. */
#include "passes/quantize/quantizer.h"

#include "model/constant.h"
#include "model/lookup.h"
#include "weights/rearrange.h"
#include "weights/scale.h"

#include <inttypes.h>

const WeightStatistics *statistics_for(const Rewriter *rw, const Value *source)
{
    const Statistics *statistics = rw->settings->calibration->statistics;
    return statistics ? map_get_name(&statistics->by_name, original_name(source)) : NULL;
}

/* NULL unless they are of that many inputs. */
static const Moments *moments_named(const Rewriter *rw, const char *name, int64_t size)
{
    const Statistics *statistics = rw->settings->calibration->statistics;
    const WeightStatistics *found = map_get_name(&statistics->by_name, name);
    return found && found->moments && found->moments->size == size ? found->moments : NULL;
}

static const Moments *expert_moments(const Rewriter *rw, const Candidate *candidate, int64_t expert)
{
    return moments_named(rw, expert_name(candidate->weight.source, expert),
                         candidate->weight.tensor->dims[1]);
}

static void find_expert_moments(Rewriter *rw, Candidate *candidate)
{
    int64_t unseen = 0;
    for (int64_t expert = 0; rw->settings->calibration->statistics && expert < candidate->experts;
         expert++)
        unseen += expert_moments(rw, candidate, expert) ? 0 : 1;
    candidate->has_expert_moments = unseen < candidate->experts;
    if (unseen)
        add_remark(rw,
                   "%" PRId64 " of the %" PRId64
                   " experts in '%s' are rounded plainly: calibration saw no input of them",
                   unseen, candidate->experts, candidate->weight.source->name);
}

static void find_moments(Rewriter *rw, Candidate *candidate)
{
    const Value *source = candidate->weight.source;
    int64_t inputs = candidate->weight.tensor->dims[1];
    rw->root = candidate->node;
    /* Before anything is measured, only the result's size is asked for. */
    static const Moments unmeasured = {0};
    if (candidate->experts)
        find_expert_moments(rw, candidate);
    else if (!rw->settings->calibration->statistics)
        candidate->moments = candidate->node->graph->owner ? NULL : &unmeasured;
    else if (moments_named(rw, original_name(source), inputs))
        candidate->moments = moments_named(rw, original_name(source), inputs);
    else
        add_remark(rw, "'%s' is rounded plainly: %s", source->name,
                   candidate->node->graph->owner
                       ? "calibration does not reach into branches and loops"
                       : "calibration saw no input of it");
}

static bool mark_tied(Rewriter *rw, Candidates candidates)
{
    FloatTables tables = find_float_tables(rw->model, rw->arena);
    EACH (table, tables)
        EACH (candidate, candidates)
            if (!candidate->is_tied &&
                !check_tied(&table->matrix, &candidate->weight, &rw->settings->workers,
                            &candidate->is_tied, rw->err))
                return false;
    return true;
}

bool prepare_calibration(Rewriter *rw, Candidates candidates)
{
    EACH (candidate, candidates)
        find_moments(rw, candidate);
    if (!mark_tied(rw, candidates) || !scale_channels(rw, candidates))
        return false;
    CalibratedWeights record = {0};
    EACH (candidate, candidates)
        if (candidate->moments || candidate->has_expert_moments)
            PUSH(rw->arena, &record,
                 (CalibratedWeight){.name = candidate->weight.source->name,
                                    .inputs = candidate->input_scales,
                                    .outputs = candidate->output_scales});
    if (record.count)
        record_calibrated_weights(rw->model, record);
    return true;
}

const Tensor *weight_to_round(Rewriter *rw, const Candidate *candidate)
{
    Arena *arena = &rw->model->arena;
    if (!candidate->moments)
        return candidate->weight.tensor;
    return tensor_scaled(
        arena, candidate->weight.tensor, channel_factors(candidate->output_scales, -1, arena),
        channel_factors(candidate->input_scales, 1, arena), candidate->weight.source->name);
}

static bool round_by_moments(Rewriter *rw, const Moments *moments, Conditioning conditioning,
                             Quantized *quantized)
{
    const Calibration *calibration = rw->settings->calibration;
    Factor factor;
    bool ok =
        factor_moments(calibration->statistics, moments, conditioning, calibration->blas, &factor,
                       rw->err) &&
        round_with_feedback(quantized, &factor, calibration->blas, rw->settings->workers.threads,
                            calibration->spool, &rw->model->arena, rw->err);
    factor_free(&factor);
    return ok;
}

static bool round_experts(Rewriter *rw, const Candidate *candidate, Quantized *all)
{
    Arena *arena = &rw->model->arena;
    int64_t height = all->weight->dims[0] / candidate->experts;
    Tensors parts = {0};
    for (int64_t expert = 0; expert < candidate->experts; expert++) {
        Quantized *one = quantized_rows(arena, all, expert * height, height);
        const Moments *moments = expert_moments(rw, candidate, expert);
        if (moments && !round_by_moments(rw, moments, (Conditioning){0}, one))
            return false;
        PUSH(arena, &parts, moments ? one->rounded : plainly_rounded(arena, one));
    }
    all->rounded = tensor_concat(arena, parts, 0);
    return true;
}

bool round_by_statistics(Rewriter *rw, const Candidate *candidate, Quantized *quantized)
{
    if (!(candidate->moments || candidate->has_expert_moments) ||
        rw->settings->calibration->effort != CALIBRATE)
        return true;
    if (candidate->has_expert_moments)
        return round_experts(rw, candidate, quantized);
    Conditioning conditioning = {.input_scales =
                                     channel_factors(candidate->input_scales, 1, rw->arena),
                                 .is_looked_up = candidate->is_tied};
    return round_by_moments(rw, candidate->moments, conditioning, quantized);
}
