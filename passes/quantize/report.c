/* Saying what stays in float, and why. */
#include "passes/quantize/steps.h"

#include "base/text.h"
#include "target/needs.h"

enum { LARGE_MATRIX = 1 << 12 }; /* elements */

void note_explained(Quantizer *quantizer, const Value *weight)
{
    *map_slot(&quantizer->explained, &weight->id, sizeof weight->id) = (void *)weight;
    const Node *concat = made_by(weight, OP_Concat);
    for (int i = 0; concat && i < concat->input_count; i++)
        note_explained(quantizer, unprepared(input(concat, i)));
}

void leave_weight(Quantizer *quantizer, const Value *weight, const char *reason)
{
    note_explained(quantizer, weight);
    decline(quantizer->rw, "'%s' stays in float: %s", weight->name, reason);
}

static bool is_large_matrix(const Tensor *tensor)
{
    int long_axes = 0;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->dims[i] > 1)
            long_axes++;
    return dtype_is_float(tensor->dtype) && long_axes >= 2 && tensor_count(tensor) >= LARGE_MATRIX;
}

/* Scales, offsets and rotary tables are matrices, but no weights. */
static bool reads_parameters(const Node *reader, const Tensor *tensor)
{
    switch (reader->op) {
    case OP_DequantizeLinear:
    case OP_GatherBlockQuantized:
    case OP_MatMulFp8:
    case OP_MatMulNBits:
    case OP_GroupQueryAttention:
    case OP_MsRotaryEmbedding:
    case OP_RotaryEmbedding: return true;
    case OP_Gather: return tensor->rank == 3 && tensor->dims[2] == 1;
    default: return false;
    }
}

static void name_if_matrix(Quantizer *quantizer, const Value *weight)
{
    Rewriter *rw = quantizer->rw;
    if (!weight || !weight->tensor || !is_large_matrix(weight->tensor) ||
        map_get(&quantizer->explained, &weight->id, sizeof weight->id))
        return;
    EACH_USE (use, weight) {
        if (!use->node || reads_parameters(use->node, weight->tensor))
            continue;
        rw->root = use->node;
        if (use->node->op == OP_Gather)
            add_remark(rw, "'%s' stays in float: it is a table that no projection shares",
                       weight->name);
        else
            add_remark(rw, "'%s' stays in float: %s reads it, and not as a projection's weight",
                       weight->name, use->node->type);
        return;
    }
}

void name_float_matrices(Quantizer *quantizer)
{
    EACH_GRAPH (graph, quantizer->rw->model) {
        EACH (weight, graph->initializers)
            name_if_matrix(quantizer, *weight);
        EACH_NODE (node, graph)
            name_if_matrix(quantizer, output(node, 0));
    }
}

void warn_if_lowered(Rewriter *rw, Needs needs)
{
    const Target *target = &rw->settings->target;
    if (result_uses(rw->settings, CAN_SPLIT_K, needs.dtype) ||
        !target_can(target, needs.capabilities[0], needs.dtype))
        return;
    for (int i = 1; i < needs.count; i++)
        if (!target_can(target, needs.capabilities[i], needs.dtype))
            add_warning(rw->ledger,
                        "%s lacks %s, so such weights are dequantized in every call; try another "
                        "--block-size",
                        target->provider->name, capability_meaning(needs.capabilities[i]));
}

bool runs_format(const Target *target, const Format *format, Dtype dtype)
{
    bool is_affine = format->kind == AFFINE, is_narrow = format->bits == 4;
    return (is_narrow || format->bits == 8) && (target_can(target, capability_for(format), dtype) ||
                                                target_can(target, CAN_DEQUANTIZE,
                                                           is_affine   ? (is_narrow ? U4 : U8)
                                                           : is_narrow ? F4E2M1
                                                                       : F8E4M3));
}

bool refuse_format(Rewriter *rw, Dtype dtype)
{
    const Target *target = &rw->settings->target;
    const Format *format = rw->settings->format;
    Strings ways = {0};
    if (provider_since(target->provider, CAN_SPLIT_K, NO_DTYPE) != NEVER)
        PUSH(rw->arena, &ways,
             target_can(target, CAN_SPLIT_K, dtype) ? "--features split-k"
                                                    : "--features split-k --dtype f16");
    for (const Format *other = formats; other < formats + COUNT(formats); other++)
        if (runs_format(target, other, dtype))
            PUSH(rw->arena, &ways, arena_printf(rw->arena, "--quantize %s", other->name));
    EACH (provider, target->table->providers) {
        Dtype fitting =
            runs_format(&(Target){.table = NULL, .provider = *provider, .version = NEVER - 1},
                        format, dtype)
                ? dtype
                : F16;
        Version since = provider_since(*provider, capability_for(format), fitting);
        bool is_later = !runs_format(
            &(Target){.table = NULL, .provider = *provider, .version = target->version}, format,
            fitting);
        if (runs_format(&(Target){.table = NULL, .provider = *provider, .version = NEVER - 1},
                        format, fitting))
            PUSH(rw->arena, &ways,
                 arena_printf(rw->arena, "--ep %s%s%s%s", (*provider)->name,
                              fitting == dtype ? "" : " --dtype f16",
                              is_later ? " --ort-version " : "",
                              is_later ? format_version(rw->arena, since) : ""));
    }
    return fail(rw->err,
                "%s on ONNX Runtime %s cannot run %s weights with %s activations; these can: %s",
                target->provider->name, format_version(rw->arena, target->version), format->name,
                dtype_name(dtype), join(rw->arena, ways, ", "));
}
