#include "passes/dtype/numbers.h"

#include "passes/dtype/growth.h"
#include "passes/dtype/study.h"

/* By value id: whether it may exceed a sentinel that is saturated to f16. */
static const bool *find_large(Rewriter *rw, const Study *study)
{
    bool *is_large = NEW(rw->arena, bool, rw->model->value_count);
    for (uint32_t id = 0; id < rw->model->value_count; id++) {
        double stored = study->extremes[id].largest;
        Magnitude computed = study->magnitudes[id];
        if (stored > 0)
            is_large[id] = stored > F16_HEADROOM;
        else
            is_large[id] = computed.scale > F16_HEADROOM || computed.is_unbounded;
    }
    return is_large;
}

static void propagate(Study *study, const Model *model, Nodes nodes)
{
    /* A second round sees what a loop carries from one iteration to the next. */
    int rounds = model->graph->next ? 2 : 1;
    for (int round = 0; round < rounds; round++) {
        propagate_ranges(study, nodes);
        propagate_precision(study, nodes);
    }
}

static void note_if_needs_f32(const Study *study, const Value *value, Numbers *numbers)
{
    if (!is_float(value))
        return;
    const char *reason = describe_precision(study->precisions[value->id]);
    numbers->value_needs_f32[value->id] = reason ? reason : why_out_of_range(study, value);
}

bool study_numbers(Rewriter *rw, const Decoder *decoder, Nodes nodes, Dtype dtype, Numbers *numbers)
{
    Model *model = rw->model;
    *numbers = (Numbers){.node_needs_f32 = NEW(rw->arena, const char *, model->nodes.count),
                         .value_needs_f32 = NEW(rw->arena, const char *, model->value_count)};
    if (dtype == F32)
        return true;
    Study study = {.decoder = decoder,
                   .dtype = dtype,
                   .extremes = NEW(rw->arena, Extremes, model->value_count),
                   .magnitudes = NEW(rw->arena, Magnitude, model->value_count),
                   .precisions = NEW(rw->arena, Precision, model->value_count),
                   .node_needs_f32 = numbers->node_needs_f32};
    if (!survey_constants(rw, study.extremes))
        return false;
    study.sentinels = find_sentinels(rw, decoder, nodes, study.extremes);
    study.amplifies = find_amplifiers(rw, nodes, study.extremes);
    /* A caller who goes on feeding an f32 mask may go on filling it with f32's lowest number. */
    EACH (value, model->graph->inputs)
        if (rw->settings->keeps_io_types && (*value)->type.dtype == F32 &&
            is_additive_mask(study.sentinels, *value))
            study.magnitudes[(*value)->id] = COUNT_MAGNITUDE;

    propagate(&study, model, nodes);
    /* A sentinel that turns out to be a real number makes other values large in its turn. */
    while (dtype == F16 && drop_outgrown_sentinels(study.sentinels, find_large(rw, &study)))
        propagate(&study, model, nodes);

    numbers->sentinels = study.sentinels;
    EACH (value, model->graph->inputs)
        note_if_needs_f32(&study, *value, numbers);
    EACH (value, model->graph->initializers)
        note_if_needs_f32(&study, *value, numbers);
    EACH (node, nodes)
        for (int i = 0; i < (*node)->output_count; i++)
            note_if_needs_f32(&study, output(*node, i), numbers);
    return true;
}
