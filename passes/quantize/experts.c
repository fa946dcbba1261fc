/* MoE becomes QMoE. Each stack is quantized as one matrix, its experts' rows one under the other.
 */
#include "passes/quantize/quantizer.h"

#include "model/experts.h"
#include "quant/expert_fp4.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

/* Positions of QMoE's inputs, for fc1. */
enum { QMOE_CODES = 2, QMOE_SCALES, QMOE_BIAS, QMOE_ZERO_POINTS = 11, QMOE_GLOBAL_SCALE = 15 };
enum { QMOE_INPUTS = 17, QMOE_STRIDE = 3 /* from fc1's codes, scales and bias to fc2's */ };

static bool read_stack(Node *moe, int index, Encoding encoding, Candidate *candidate)
{
    WeightView view = view_weight_at(moe, index);
    const Tensor *stack = constant_of(view.data);
    if (!stack || stack->rank != 3 || !stack->size || !is_convertible(stack->dtype))
        return false;
    *candidate =
        (Candidate){.node = moe,
                    .weight = {.source = view.data,
                               .tensor = tensor_stack_rows(&moe->graph->model->arena, stack),
                               .rank = 2},
                    .encoding = encoding,
                    .dtype = stack->dtype,
                    .experts = stack->dims[0],
                    .is_stack = true};
    return true;
}

bool find_expert_candidates(Quantizer *quantizer, Candidates *candidates)
{
    Rewriter *rw = quantizer->rw;
    ExpertsPlan plan = plan_moe(rw, rw->root);
    Candidate first, second;
    if (!plan.encoding.format || plan.obstacle ||
        !target_has_all(&rw->settings->target, plan.needs) ||
        !read_stack(rw->root, FC1, plan.encoding, &first) ||
        !read_stack(rw->root, FC2, plan.encoding, &second))
        return false;
    PUSH(rw->arena, candidates, first);
    PUSH(rw->arena, candidates, second);
    return true;
}

const Family *stored_form(Arena *arena, const Candidate *candidate, const Quantized *quantized)
{
    if (!candidate->is_stack)
        return &quantized->family;
    if (quantized->encoding.format->kind == MXFP4)
        return fp4_for_experts(arena, quantized, candidate->experts);
    Family *stacks = arena_copy(arena, &quantized->family, 1, sizeof *stacks);
    for (int i = 0; i < stacks->count; i++) {
        const Tensor *rows = stacks->members[i];
        const int64_t dims[] = {candidate->experts, rows->dims[0] / candidate->experts,
                                tensor_count(rows) / rows->dims[0]};
        stacks->members[i] = tensor_view(arena, rows, rows->dtype, 3, dims);
    }
    return stacks;
}

static Attrs attributes_for(Rewriter *rw, Encoding encoding)
{
    const Settings *settings = rw->settings;
    Attrs attrs = {0};
    EACH (attr, rw->root->attrs)
        PUSH(rw->arena, &attrs, *attr);
    PUSH(rw->arena, &attrs, (Attr)INT(expert_weight_bits, encoding.format->bits));
    PUSH(rw->arena, &attrs, (Attr)INT(block_size, encoding.block));
    if (encoding.format->kind == MXFP4) {
        PUSH(rw->arena, &attrs, (Attr)TEXT(quant_type, "fp4"));
        return attrs;
    }
    PUSH(rw->arena, &attrs, (Attr)INT(weights_prepacked, 0));
    if (!target_can(&settings->target, CAN_NBITS_INT8, F32))
        return attrs;
    if (may_round_activations(settings))
        PUSH(rw->arena, &attrs, (Attr)INT(accuracy_level, INT8_ACTIVATIONS));
    else if (encoding.format->bits == 8)
        warn_user(rw, "QMoE rounds the activations of int8 experts to int8, whatever "
                      "--accuracy-level says");
    return attrs;
}

bool emit_quantized_experts(Quantizer *quantizer, const Candidate stacks[2])
{
    Rewriter *rw = quantizer->rw;
    const Node *moe = rw->root;
    Value *in[QMOE_INPUTS] = {input(moe, MOE_X), input(moe, MOE_LOGITS)};
    for (int i = FC1; i <= FC2; i++) {
        const Stored *stored = store_quantized(quantizer, &stacks[i]);
        if (!stored)
            return false;
        in[QMOE_CODES + i * QMOE_STRIDE] = stored->values[CODES];
        in[QMOE_SCALES + i * QMOE_STRIDE] = stored->values[SCALES];
        in[QMOE_BIAS + i * QMOE_STRIDE] = view_weight_at(moe, i).bias;
        in[QMOE_ZERO_POINTS + i] = stored->values[ZERO_POINTS];
        if (stacks->encoding.format->kind == MXFP4)
            in[QMOE_GLOBAL_SCALE + i] = emit_filled(rw, F32, stacks->experts, 1);
    }
    if (has_zero_points(stacks->encoding) &&
        target_can(&rw->settings->target, CAN_QMOE_SYMMETRIC_GEMV, stacks->dtype))
        advise(rw,
               "QMoE decodes faster without zero points, for some loss of quality: --symmetric");
    Values inputs = {.at = in, .count = COUNT(in)};
    return replace(output(moe, 0), emit(rw, OP_QMoE, inputs, attributes_for(rw, stacks->encoding)));
}
