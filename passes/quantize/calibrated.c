/* --calibrate: finds each candidate's statistics, and rounds its weight by them. */
#include "passes/quantize/quantizer.h"

#include "model/constant.h"
#include "model/lookup.h"
#include "weights/scale.h"

const WeightStatistics *statistics_for(const Rewriter *rw, const Value *source)
{
    const Statistics *statistics = rw->settings->calibration->statistics;
    return statistics ? map_get_name(&statistics->by_name, original_name(source)) : NULL;
}

static void find_moments(Rewriter *rw, Candidate *candidate)
{
    const Value *source = candidate->weight.source;
    const WeightStatistics *found = statistics_for(rw, source);
    rw->root = candidate->node;
    /* Before anything is measured, only the result's size is asked for. */
    static const Moments unmeasured = {0};
    if (!rw->settings->calibration->statistics)
        candidate->moments = candidate->node->graph->owner ? NULL : &unmeasured;
    else if (found && found->moments && found->moments->size == candidate->weight.tensor->dims[1])
        candidate->moments = found->moments;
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
        if (candidate->moments)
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

bool round_by_statistics(Rewriter *rw, const Candidate *candidate, Quantized *quantized)
{
    const Calibration *calibration = rw->settings->calibration;
    if (!candidate->moments || calibration->effort != CALIBRATE)
        return true;
    Conditioning conditioning = {.input_scales =
                                     channel_factors(candidate->input_scales, 1, rw->arena),
                                 .is_looked_up = candidate->is_tied};
    Factor factor;
    bool ok =
        factor_moments(calibration->statistics, candidate->moments, conditioning, calibration->blas,
                       &factor, rw->err) &&
        round_with_feedback(quantized, &factor, calibration->blas, rw->settings->workers.threads,
                            calibration->spool, &rw->model->arena, rw->err);
    factor_free(&factor);
    return ok;
}
