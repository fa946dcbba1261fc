/* --quantize: weights only, in blocks along K. It makes ONNX Runtime's own operators; split-k may
 * take those over, and where the target lacks one, the lower pass makes DequantizeLinear of it. */
#include "passes/passes.h"

#include "passes/quantize/quantizer.h"

static Candidates find_candidates(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    Candidates candidates = {0};
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Candidate candidate;
            rw->root = node;
            if (node->op == OP_MoE && find_expert_candidates(quantizer, &candidates))
                continue;
            if (!rw->has_failed && find_candidate(quantizer, &candidate))
                PUSH(rw->arena, &candidates, candidate);
        }
    }
    return candidates;
}

static bool quantize_matmuls(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    const Calibration *calibration = rw->settings->calibration;
    Candidates candidates = find_candidates(quantizer);
    bool is_calibrated = calibration && calibration->effort != ROUND_PLAINLY;
    if (rw->has_failed || (is_calibrated && !prepare_calibration(rw, candidates)))
        return false;
    EACH (candidate, candidates) {
        rw->root = candidate->node;
        /* Both stacks of a MoE go with the first. */
        bool is_done = rw->root->erased;
        if (!is_done && !(candidate->is_stack ? emit_quantized_experts(quantizer, candidate)
                                              : emit_candidate(quantizer, candidate)))
            return false;
        quantizer->has_wanted_format = true;
        count_taken(rw, 1);
    }
    return true;
}

bool quantize_weights(Rewriter *rw)
{
    const Settings *settings = rw->settings;
    Quantizer quantizer = {
        .rw = rw,
        .roles = find_weight_roles(rw->model, rw->arena),
        .by_source = {.arena = rw->arena},
        .explained = {.arena = rw->arena},
    };
    if (!quantize_matmuls(&quantizer))
        return false;
    if (quantizer.unsupported_dtype != NO_DTYPE && !quantizer.has_wanted_format)
        return refuse_format(rw, settings->encoding.format, quantizer.unsupported_dtype);
    if (!quantize_lookups(&quantizer))
        return false;
    name_float_matrices(&quantizer);
    warn_of_idle_rules(&quantizer);
    if (!quantizer.has_other_format)
        warn_if_fruitless(rw, quantizer.has_excluded
                                  ? "--quantize-exclude excludes every weight"
                                  : "the model has no MatMul with a constant weight");
    return true;
}
