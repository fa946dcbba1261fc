/* --quantize: weights only, in blocks along K. It makes ONNX Runtime's own operators; split-k may
 * take those over, and where the target lacks one, the lower pass makes DequantizeLinear of it. */
#include "passes/passes.h"

#include "passes/quantize/quantizer.h"

static int64_t block_size_for(const Settings *settings)
{
    if (settings->format->block)
        return settings->format->block;
    return settings->block_size ? settings->block_size : DEFAULT_BLOCK_SIZE;
}

static bool quantize_matmuls(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            Candidate candidate;
            rw->root = node;
            if (!find_candidate(quantizer, &candidate))
                continue;
            if (!emit_candidate(quantizer, &candidate))
                return false;
            quantizer->has_wanted_format = true;
            count_taken(rw, 1);
        }
    }
    return true;
}

bool quantize_weights(Rewriter *rw)
{
    const Settings *settings = rw->settings;
    Quantizer quantizer = {
        .rw = rw,
        .block_size = block_size_for(settings),
        .by_source = {.arena = rw->arena},
        .explained = {.arena = rw->arena},
    };
    if (!quantize_matmuls(&quantizer))
        return false;
    if (quantizer.unsupported_dtype != NO_DTYPE && !quantizer.has_wanted_format)
        return refuse_format(rw, quantizer.unsupported_dtype);
    if (!share_with_lookups(&quantizer))
        return false;
    name_float_matrices(&quantizer);
    if (!quantizer.has_other_format)
        warn_if_fruitless(rw, settings->quantize_exclude.count
                                  ? "--quantize-exclude excludes every weight"
                                  : "the model has no MatMul with a constant weight");
    return true;
}
