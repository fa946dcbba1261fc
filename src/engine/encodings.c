#include "engine/encodings.h"

#include "model/weight.h"

const Assignment *later_of(const Assignment *a, const Assignment *b)
{
    return !a || (b && b->serial > a->serial) ? b : a;
}

const Assignment *assignment_for(const Rewriter *rw, const Value *operand)
{
    const Assignment *found = assignment_of(rw->exclusions, operand);
    const Node *node = operand->tensor ? NULL : operand->producer;
    for (int i = 0; node && i < (node->op == OP_Concat ? node->input_count : 1); i++)
        if (input(node, i))
            found = later_of(found, assignment_for(rw, input(node, i)));
    return found;
}

Encoding encoding_for(const Rewriter *rw, const Value *operand)
{
    const Assignment *assignment = assignment_for(rw, operand);
    return assignment ? assignment->encoding : rw->settings->encoding;
}

static const char *obstacle_to_qmoe(Arena *arena, MoeForm form, Encoding encoding)
{
    const Format *format = encoding.format;
    if (format->kind == AFFINE ? format->bits != 4 && format->bits != 8 : format->kind != MXFP4)
        return arena_printf(arena, "QMoE takes int4, int8 and mxfp4, and not %s", format->name);
    if (format->kind == MXFP4 && form.activation.kind != ACTIVATION_SWIGLU)
        return "QMoE takes mxfp4 only for SwiGLU experts";
    if (form.hidden_size % encoding.block || form.width % encoding.block)
        return "QMoE needs a block size that divides both sizes of an expert";
    return NULL;
}

ExpertsPlan plan_experts(const Rewriter *rw, MoeForm form, Values weights)
{
    ExpertsPlan plan = {.encoding = encoding_for(rw, weights.at[0])};
    if (plan.encoding.format) {
        plan.obstacle = obstacle_to_qmoe(rw->arena, form, plan.encoding);
        form.bits = plan.encoding.format->bits;
        form.block_size = plan.encoding.block;
        form.is_integer = plan.encoding.format->kind == AFFINE;
        form.has_zero_points = has_zero_points(plan.encoding);
        form.is_mxfp4 = plan.encoding.format->kind == MXFP4;
    }
    EACH (weight, weights) {
        Encoding other = encoding_for(rw, *weight);
        if ((other.format || plan.encoding.format) && !encodings_equal(other, plan.encoding))
            plan.obstacle = "its weights are to have different formats, and QMoE has only one";
    }
    plan.needs = moe_needs(form, form.bits ? CAN_QMOE : CAN_MOE);
    return plan;
}

ExpertsPlan plan_moe(const Rewriter *rw, const Node *moe)
{
    Values weights = {0};
    for (int i = FC1; i <= FC3; i++)
        if (view_weight_at(moe, i).data)
            PUSH(rw->arena, &weights, view_weight_at(moe, i).data);
    MoeForm form = moe_form(moe);
    if (!form.experts || !view_weight_at(moe, FC1).data)
        return (ExpertsPlan){.obstacle = "the sizes of its weights are not known"};
    ExpertsPlan plan = plan_experts(rw, form, weights);
    bool is_interleaved = attr_int(moe, "swiglu_fusion", SWIGLU_APART) == SWIGLU_INTERLEAVED;
    if (is_gated(form.activation.kind) != is_interleaved || view_weight_at(moe, FC3).data)
        plan.obstacle = "not every kernel of QMoE takes a gate and up that are not interleaved";
    if (attr_int(moe, "normalize_routing_weights", 0) != 1)
        plan.obstacle = "some kernels of QMoE normalize its routing weights, though it does not";
    return plan;
}
