#include "passes/dtype/stand_ins.h"

#include "base/text.h"
#include "engine/build.h"
#include "eval/evaluate.h"
#include "passes/dtype/flags.h"
#include "passes/dtype/retype.h"
#include "weights/convert.h"

#include <math.h>

/* Masked scores may be scaled down by this much, and a saturated fill still hides them. */
#define SMALLEST_SCORE_SCALE (1.0 / 64)

/* What would become of a fill that a value holds. None of these: it ends in a Softmax. */
typedef unsigned Fate;
enum {
    LEAVES_SCORES = 1 << 0, /* it gets somewhere else too */
    IS_SCALED = 1 << 1,     /* by something that may be small */
    IS_WEIGHED = 1 << 2,    /* against a threshold, or a number that may be larger */
    IS_SOUGHT = 1 << 3,     /* by an Equal */
};

struct StandIns {
    Rewriter *rw;
    const Decoder *decoder;
    Nodes nodes;
    Extremes *extremes; /* by value id, as are the next two */
    Fate *fates;
    const bool *is_large;
    int *large_operands; /* by node id: how many it has */
    bool **is_number;    /* by node id and input; NULL for a node that takes none for a number */
    Values constants;    /* those of a size to stand in */
};

bool stands_in(const StandIns *stand_ins, const Use *use)
{
    const bool *is_number = use->node ? stand_ins->is_number[use->node->id] : NULL;
    return stand_ins->extremes[use->value->id].may_stand_in &&
           !(is_number && is_number[use_index(use)]);
}

bool is_read_as_bound(const Use *use)
{
    const Tensor *tensor = stored_floats(use->value);
    Op op = use->node ? use->node->op : OP_UNKNOWN;
    return tensor && !use->value->producer && tensor_count(tensor) == 1 &&
           (op == OP_Max || op == OP_Min || (op == OP_Clip && use_index(use) > 0));
}

static bool is_mask(const StandIns *stand_ins, const Value *value)
{
    return passes_for_mask(stand_ins->decoder, stand_ins->extremes, value);
}

static bool is_large_operand(const StandIns *stand_ins, const Use *use)
{
    return use->value && stand_ins->is_large[use->value->id] && !stands_in(stand_ins, use) &&
           !is_mask(stand_ins, use->value);
}

static int count_large_operands(const StandIns *stand_ins, const Node *node)
{
    int count = 0;
    for (int i = 0; i < (node->op == OP_CastLike ? 1 : node->input_count); i++)
        count += is_large_operand(stand_ins, &node->inputs[i]);
    return count;
}

static bool has_other_large_operand(const StandIns *stand_ins, const Use *use)
{
    return stand_ins->large_operands[use->node->id] > (is_large_operand(stand_ins, use) ? 1 : 0);
}

static const Value *other_factor(const Use *use)
{
    return input(use->node, 1 - use_index(use));
}

static Fate fate_in_matmul(const StandIns *stand_ins, const Use *use)
{
    double scale;
    bool is_mild = scalar_of(other_factor(use), &scale) && fabs(scale) >= SMALLEST_SCORE_SCALE;
    return is_mild || is_mask(stand_ins, other_factor(use)) ? 0 : IS_SCALED;
}

/* Whether masks are made with the operator, or applied with it. */
static bool handles_masks(Op op)
{
    switch (op) {
    case OP_Add:
    case OP_Cast:
    case OP_CastLike:
    case OP_Max:
    case OP_Min:
    case OP_Mul:
    case OP_Neg:
    case OP_Pad:
    case OP_ReduceMax:
    case OP_ScatterND:
    case OP_Sub:
    case OP_Trilu:
    case OP_Where: return true;
    default: return only_moves(op);
    }
}

/* Whether nothing in its result tells how large a fill was, or stands for one. */
static bool absorbs_fill(const Node *node)
{
    return op_is(node->op, TESTS | NORMALIZES | IS_MATMUL | CONVOLVES | IS_ATTENTION) ||
           node->op == OP_Exp || node->op == OP_Sigmoid || node->op == OP_Tanh;
}

static Fate fate_of_results(const StandIns *stand_ins, const Node *node)
{
    Fate fate = 0;
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i) && dtype_is_float(output(node, i)->type.dtype))
            fate |= stand_ins->fates[output(node, i)->id];
    return fate;
}

/* Optimum builds a mask in the branches of an If. What a loop does with a value is not followed. */
static Fate fate_as_output(const StandIns *stand_ins, const Output *out)
{
    const Node *owner = out->graph->owner;
    if (!owner)
        return LEAVES_SCORES;
    if (owner->op != OP_If)
        return LEAVES_SCORES | IS_WEIGHED;
    return port_of(out) ? stand_ins->fates[port_of(out)->id] : 0;
}

static Fate fate_at(const StandIns *stand_ins, const Use *use)
{
    const Node *node = use->node;
    if (!node)
        return fate_as_output(stand_ins, output_of(use));
    if (op_is(node->op, READS_SHAPE_ONLY) || (node->op == OP_CastLike && use_index(use) == 1) ||
        (node->op == OP_Cast && output(node, 0)->type.dtype == BOOL))
        return 0;
    Fate fate = has_other_large_operand(stand_ins, use) ? IS_WEIGHED : 0;
    if (node->op == OP_Softmax || equals(node->type, "LogSoftmax") ||
        (op_is(node->op, IS_ATTENTION) && use_index(use) > 2))
        return fate;
    if (node->op == OP_Equal)
        return fate | IS_SOUGHT;
    if (has_subgraphs(node) || (op_is(node->op, TESTS) && !op_is(node->op, MAPS)))
        return LEAVES_SCORES | IS_WEIGHED;
    if (node->op == OP_Mul)
        fate |= fate_in_matmul(stand_ins, use);
    bool stays_in_scores = handles_masks(node->op) &&
                           (node->op != OP_Cast || dtype_is_float(output(node, 0)->type.dtype));
    if (!stays_in_scores)
        fate |= LEAVES_SCORES;
    if (absorbs_fill(node))
        return fate;
    Fate later = fate_of_results(stand_ins, node);
    return fate | (is_read_as_bound(use) ? later & ~(Fate)IS_WEIGHED : later);
}

static Fate fate_of(const StandIns *stand_ins, const Value *value)
{
    Fate fate = 0;
    EACH_USE (use, value)
        fate |= fate_at(stand_ins, use);
    return fate;
}

static void trace_fates(StandIns *stand_ins)
{
    for (size_t n = stand_ins->nodes.count; n--;) {
        const Node *node = stand_ins->nodes.at[n];
        stand_ins->large_operands[node->id] = count_large_operands(stand_ins, node);
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i) && dtype_is_float(output(node, i)->type.dtype))
                stand_ins->fates[output(node, i)->id] = fate_of(stand_ins, output(node, i));
    }
}

static bool means_number(const StandIns *stand_ins, const Use *use)
{
    Op op = use->node ? use->node->op : OP_Identity;
    bool is_factor = op == OP_Div || op == OP_Pow || op_is(op, IS_MATMUL | CONVOLVES) ||
                     (op == OP_Mul && !is_mask(stand_ins, other_factor(use)));
    double least = stand_ins->extremes[use->value->id].least_fill;
    bool is_beyond_doubt = least >= (op == OP_Mul ? NO_BOUND_AS_FACTOR : NO_BOUND);
    Fate fatal = is_beyond_doubt ? IS_WEIGHED : IS_WEIGHED | IS_SCALED | LEAVES_SCORES;
    return is_factor || (fate_at(stand_ins, use) & fatal);
}

/* Whether some of its readers can get a copy with other elements. */
static bool can_be_split(const Value *constant)
{
    EACH_USE (use, constant)
        if (!use->node || has_subgraphs(use->node))
            return false;
    return !constant->producer && !constant->as_input;
}

static void take_for_number(StandIns *stand_ins, const Use *use)
{
    bool **is_number = &stand_ins->is_number[use->node->id];
    if (!*is_number)
        *is_number = NEW(stand_ins->rw->arena, bool, (size_t)use->node->input_count);
    (*is_number)[use_index(use)] = true;
}

/* Returns whether another of its readers has turned out to mean the number. */
static bool judge_readers(StandIns *stand_ins, const Value *constant)
{
    bool splits = can_be_split(constant), has_changed = false, has_any = false;
    EACH_USE (use, constant) {
        if (!stands_in(stand_ins, use))
            continue;
        bool is_number = means_number(stand_ins, use);
        if (is_number && splits)
            take_for_number(stand_ins, use);
        has_changed |= is_number;
        has_any |= !is_number;
    }
    if (has_changed && !(splits && has_any))
        stand_ins->extremes[constant->id].may_stand_in = false;
    return has_changed;
}

bool drop_outgrown_stand_ins(StandIns *stand_ins, const bool *is_large)
{
    bool has_changed = false;
    stand_ins->is_large = is_large;
    trace_fates(stand_ins);
    EACH (constant, stand_ins->constants)
        has_changed |= judge_readers(stand_ins, *constant);
    return has_changed;
}

StandIns *find_stand_ins(Rewriter *rw, const Decoder *decoder, Nodes nodes, Extremes *extremes)
{
    Model *model = rw->model;
    StandIns *stand_ins = NEW(rw->arena, StandIns, 1);
    *stand_ins = (StandIns){.rw = rw,
                            .decoder = decoder,
                            .nodes = nodes,
                            .extremes = extremes,
                            .fates = NEW(rw->arena, Fate, model->value_count),
                            .large_operands = NEW(rw->arena, int, model->nodes.count),
                            .is_number = NEW(rw->arena, bool *, model->nodes.count)};
    Values stored = stored_values(rw);
    EACH (value, stored)
        if (extremes[(*value)->id].may_stand_in)
            PUSH(rw->arena, &stand_ins->constants, *value);
    drop_outgrown_stand_ins(stand_ins, NEW(rw->arena, bool, model->value_count));
    return stand_ins;
}

bool is_additive_mask(const StandIns *stand_ins, const Value *value)
{
    bool is_added = false;
    EACH_USE (use, value)
        is_added |= use->node && (use->node->op == OP_Add || op_is(use->node->op, IS_ATTENTION));
    return is_added && !(fate_of(stand_ins, value) & LEAVES_SCORES);
}

/* The constant and the readers for which it is to be saturated. */
typedef struct Saturation {
    Value *constant;
    VEC(Use *) uses;
    bool is_for_all;
} Saturation;

static bool saturate(Rewriter *rw, const Saturation *saturation)
{
    Dtype dtype = rw->settings->dtype;
    Value *value = saturation->constant;
    const Tensor *tensor = stored_floats(value);
    /* bf16 would round f16's largest number up. */
    double limit = tensor->dtype == BF16 && dtype == F16 ? 65280 : largest_float(dtype);
    if (!(tensor = converted_weight(rw, tensor, value->name, tensor->dtype, (float)limit)))
        return false;
    if (value->producer) {
        set_attr(value->producer, (Attr){.name = "value", .kind = ATTR_TENSOR, .tensor = tensor});
    } else if (saturation->is_for_all) {
        value->tensor = tensor;
    } else {
        Value *copy = emit_weight_beside(value, value->name, tensor);
        EACH (use, saturation->uses)
            redirect_use(*use, copy);
    }
    return true;
}

typedef struct Saturator {
    const StandIns *stand_ins;
    Narrows *narrows;
    const void *context;
    bool takes_sought; /* Equal looks for one fill by another, so those go all or none */
} Saturator;

static bool is_sought(const StandIns *stand_ins, const Use *use)
{
    return fate_at(stand_ins, use) & IS_SOUGHT;
}

static Saturation plan_saturation(const Saturator *saturator, Value *constant)
{
    const StandIns *stand_ins = saturator->stand_ins;
    Saturation plan = {.constant = constant, .is_for_all = true};
    EACH_USE (use, constant) {
        if (stands_in(stand_ins, use) && (saturator->narrows(saturator->context, use) ||
                                          (saturator->takes_sought && is_sought(stand_ins, use))))
            PUSH(stand_ins->rw->arena, &plan.uses, use);
        else if (!use->node || !op_is(use->node->op, READS_SHAPE_ONLY))
            plan.is_for_all = false;
    }
    plan.is_for_all |= !can_be_split(constant);
    return plan;
}

static bool saturates_sought(const StandIns *stand_ins, const Saturation *plan)
{
    if (plan->uses.count && plan->is_for_all)
        return fate_of(stand_ins, plan->constant) & IS_SOUGHT;
    EACH (use, plan->uses)
        if (is_sought(stand_ins, *use))
            return true;
    return false;
}

bool saturate_stand_ins(const StandIns *stand_ins, Narrows *narrows, const void *context)
{
    Rewriter *rw = stand_ins->rw;
    Saturator saturator = {.stand_ins = stand_ins, .narrows = narrows, .context = context};
    Values too_large = {0};
    EACH (constant, stand_ins->constants)
        if (stand_ins->extremes[(*constant)->id].largest > largest_float(rw->settings->dtype))
            PUSH(rw->arena, &too_large, *constant);
    EACH (constant, too_large) {
        Saturation plan = plan_saturation(&saturator, *constant);
        saturator.takes_sought |= saturates_sought(stand_ins, &plan);
    }
    /* All is planned first, since the tables by value id know nothing of a copy. */
    VEC(Saturation) plans = {0};
    EACH (constant, too_large)
        PUSH(rw->arena, &plans, plan_saturation(&saturator, *constant));
    EACH (plan, plans)
        if (plan->uses.count && !saturate(rw, plan))
            return false;
    return true;
}
