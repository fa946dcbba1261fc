#include "passes/dtype/sentinels.h"

#include "base/text.h"
#include "engine/build.h"
#include "engine/retype.h"
#include "eval/evaluate.h"
#include "passes/dtype/binary.h"
#include "weights/convert.h"

#include <math.h>

/* Masked scores may be scaled down by this much, and a saturated fill still hides them. */
#define SMALLEST_SCORE_SCALE (1.0 / 64)

/* 0x1.FEp15: the largest bf16 that f16 holds too. bf16 would round f16's own largest number up. */
#define LARGEST_BF16_IN_F16 65280.0

/* What would happen downstream to a mask's fill, if a value held one. */
typedef unsigned Fate;
enum {
    HARMLESS = 0,           /* it ends in a Softmax, or its value is not read */
    LEAVES_SCORES = 1 << 0, /* it reaches something other than attention scores */
    IS_SCALED = 1 << 1,     /* it is multiplied by something that may be small */
    IS_COMPARED = 1 << 2,   /* with a threshold, or it meets a number that may be larger */
    MEETS_EQUAL = 1 << 3,   /* an Equal looks for it */
};

struct Sentinels {
    Rewriter *rw;
    const Decoder *decoder;
    Nodes nodes;
    Extremes *extremes; /* by value id, as are the next two */
    Fate *fates;
    const bool *is_large;
    int *large_operands; /* by node id: how many it has */
    bool **is_number;    /* by node id, then input: it means the real number. NULL if none does */
    Values constants;    /* those that are large enough to be sentinels */
};

bool is_sentinel_for(const Sentinels *sentinels, const Use *use)
{
    const bool *is_number = use->node ? sentinels->is_number[use->node->id] : NULL;
    return sentinels->extremes[use->value->id].may_be_sentinel &&
           !(is_number && is_number[use_index(use)]);
}

bool is_read_as_bound(const Use *use)
{
    const Tensor *tensor = stored_floats(use->value);
    Op op = use->node ? use->node->op : OP_UNKNOWN;
    return tensor && !use->value->producer && tensor_count(tensor) == 1 &&
           (op == OP_Max || op == OP_Min || (op == OP_Clip && use_index(use) > 0));
}

static bool is_mask(const Sentinels *sentinels, const Value *value)
{
    return passes_for_mask(sentinels->decoder, sentinels->extremes, value);
}

static bool is_large_operand(const Sentinels *sentinels, const Use *use)
{
    return use->value && sentinels->is_large[use->value->id] && !is_sentinel_for(sentinels, use) &&
           !is_mask(sentinels, use->value);
}

static int count_large_operands(const Sentinels *sentinels, const Node *node)
{
    int data_inputs = node->op == OP_CastLike ? 1 : node->input_count;
    int count = 0;
    for (int i = 0; i < data_inputs; i++)
        if (is_large_operand(sentinels, &node->inputs[i]))
            count++;
    return count;
}

static bool has_other_large_operand(const Sentinels *sentinels, const Use *use)
{
    int own = is_large_operand(sentinels, use) ? 1 : 0;
    return sentinels->large_operands[use->node->id] > own;
}

static Fate fate_in_mul(const Sentinels *sentinels, const Use *use)
{
    const Value *factor = other_factor(use->node, use->value);
    double scale;
    bool is_mild = scalar_of(factor, &scale) && fabs(scale) >= SMALLEST_SCORE_SCALE;
    return is_mild || is_mask(sentinels, factor) ? HARMLESS : IS_SCALED;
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

/* Whether its result no longer holds the fill, nor anything that acts as one. */
static bool absorbs_fill(const Node *node)
{
    return op_is(node->op, TESTS | NORMALIZES | IS_MATMUL | CONVOLVES | IS_ATTENTION) ||
           node->op == OP_Exp || node->op == OP_Sigmoid || node->op == OP_Tanh;
}

static Fate fate_of_results(const Sentinels *sentinels, const Node *node)
{
    Fate fate = HARMLESS;
    for (int i = 0; i < node->output_count; i++)
        if (output(node, i) && dtype_is_float(output(node, i)->type.dtype))
            fate |= sentinels->fates[output(node, i)->id];
    return fate;
}

/* Optimum builds a mask in the branches of an If. What a loop does with a value is not followed. */
static Fate fate_as_output(const Sentinels *sentinels, const Output *out)
{
    const Node *owner = out->graph->owner;
    if (!owner)
        return LEAVES_SCORES;
    if (owner->op != OP_If)
        return LEAVES_SCORES | IS_COMPARED;
    return port_of(out) ? sentinels->fates[port_of(out)->id] : HARMLESS;
}

/* Whether the reader takes the value as attention scores, or as a mask or bias to add to them. */
static bool reads_as_scores(const Use *use)
{
    const Node *node = use->node;
    return node->op == OP_Softmax || equals(node->type, "LogSoftmax") ||
           (op_is(node->op, IS_ATTENTION) && use_index(use) >= ATTENTION_MASK);
}

static Fate fate_at(const Sentinels *sentinels, const Use *use)
{
    const Node *node = use->node;
    if (!node)
        return fate_as_output(sentinels, output_of(use));
    if (op_is(node->op, READS_SHAPE_ONLY) || (node->op == OP_CastLike && use_index(use) == 1) ||
        (node->op == OP_Cast && output(node, 0)->type.dtype == BOOL))
        return HARMLESS;
    Fate fate = has_other_large_operand(sentinels, use) ? IS_COMPARED : HARMLESS;
    if (reads_as_scores(use))
        return fate;
    if (node->op == OP_Equal)
        return fate | MEETS_EQUAL;
    bool compares = op_is(node->op, TESTS) && !op_is(node->op, MAPS);
    if (compares || has_subgraphs(node))
        return LEAVES_SCORES | IS_COMPARED;
    if (node->op == OP_Mul)
        fate |= fate_in_mul(sentinels, use);
    bool stays_in_scores = handles_masks(node->op) &&
                           (node->op != OP_Cast || dtype_is_float(output(node, 0)->type.dtype));
    if (!stays_in_scores)
        fate |= LEAVES_SCORES;
    if (absorbs_fill(node))
        return fate;
    Fate later = fate_of_results(sentinels, node);
    /* What is compared later is the other operand, which a bound only hands on. */
    if (is_read_as_bound(use))
        later &= ~(Fate)IS_COMPARED;
    return fate | later;
}

static Fate fate_of(const Sentinels *sentinels, const Value *value)
{
    Fate fate = HARMLESS;
    EACH_USE (use, value)
        fate |= fate_at(sentinels, use);
    return fate;
}

/* Backwards, since the fate of a value follows from those of its readers' results. */
static void trace_fates(Sentinels *sentinels)
{
    for (size_t n = sentinels->nodes.count; n--;) {
        const Node *node = sentinels->nodes.at[n];
        sentinels->large_operands[node->id] = count_large_operands(sentinels, node);
        for (int i = 0; i < node->output_count; i++)
            if (output(node, i) && dtype_is_float(output(node, i)->type.dtype))
                sentinels->fates[output(node, i)->id] = fate_of(sentinels, output(node, i));
    }
}

/* Whether a reader depends on the constant's real value, so that saturating it would be wrong. */
static bool means_number(const Sentinels *sentinels, const Use *use)
{
    Op op = use->node ? use->node->op : OP_Identity;
    bool is_factor = op == OP_Div || op == OP_Pow || op_is(op, IS_MATMUL | CONVOLVES) ||
                     (op == OP_Mul && !is_mask(sentinels, other_factor(use->node, use->value)));
    if (is_factor)
        return true;
    double infinite = op == OP_Mul ? PRACTICALLY_INFINITE_FACTOR : PRACTICALLY_INFINITE;
    Fate harmful = IS_COMPARED;
    if (sentinels->extremes[use->value->id].smallest_fill < infinite)
        harmful |= IS_SCALED | LEAVES_SCORES;
    return (fate_at(sentinels, use) & harmful) != 0;
}

/* Whether some of its readers can get a copy with other elements. */
static bool can_be_split(const Value *constant)
{
    EACH_USE (use, constant)
        if (!use->node || has_subgraphs(use->node))
            return false;
    return !constant->producer && !constant->as_input;
}

static void take_for_number(Sentinels *sentinels, const Use *use)
{
    bool **is_number = &sentinels->is_number[use->node->id];
    if (!*is_number)
        *is_number = NEW(sentinels->rw->arena, bool, (size_t)use->node->input_count);
    (*is_number)[use_index(use)] = true;
}

/* Returns whether another of the constant's readers has turned out to mean the real number. */
static bool classify_readers(Sentinels *sentinels, const Value *constant)
{
    bool splits = can_be_split(constant);
    bool found_number = false, found_sentinel = false;
    EACH_USE (use, constant) {
        if (!is_sentinel_for(sentinels, use))
            continue;
        if (!means_number(sentinels, use)) {
            found_sentinel = true;
            continue;
        }
        found_number = true;
        if (splits)
            take_for_number(sentinels, use);
    }
    if (found_number && !(splits && found_sentinel))
        sentinels->extremes[constant->id].may_be_sentinel = false;
    return found_number;
}

bool drop_outgrown_sentinels(Sentinels *sentinels, const bool *is_large)
{
    bool has_changed = false;
    sentinels->is_large = is_large;
    trace_fates(sentinels);
    EACH (constant, sentinels->constants)
        has_changed |= classify_readers(sentinels, *constant);
    return has_changed;
}

Sentinels *find_sentinels(Rewriter *rw, const Decoder *decoder, Nodes nodes, Extremes *extremes)
{
    Model *model = rw->model;
    Sentinels *sentinels = NEW(rw->arena, Sentinels, 1);
    *sentinels = (Sentinels){.rw = rw,
                             .decoder = decoder,
                             .nodes = nodes,
                             .extremes = extremes,
                             .fates = NEW(rw->arena, Fate, model->value_count),
                             .large_operands = NEW(rw->arena, int, model->nodes.count),
                             .is_number = NEW(rw->arena, bool *, model->nodes.count)};
    Values stored = stored_values(rw);
    EACH (value, stored)
        if (extremes[(*value)->id].may_be_sentinel)
            PUSH(rw->arena, &sentinels->constants, *value);
    const bool *none_is_large = NEW(rw->arena, bool, model->value_count);
    drop_outgrown_sentinels(sentinels, none_is_large);
    return sentinels;
}

bool is_additive_mask(const Sentinels *sentinels, const Value *value)
{
    bool is_added = false;
    EACH_USE (use, value)
        is_added |= use->node && (use->node->op == OP_Add || op_is(use->node->op, IS_ATTENTION));
    return is_added && !(fate_of(sentinels, value) & LEAVES_SCORES);
}

/* The constant and the readers for which it is to be saturated. */
typedef struct Saturation {
    Value *constant;
    VEC(Use *) uses;
    bool is_for_all;
} Saturation;

/* `share` is how much of the type's range the constant may take. */
static bool saturate(Rewriter *rw, const Saturation *saturation, double share)
{
    Dtype dtype = rw->settings->dtype;
    Value *value = saturation->constant;
    const Tensor *tensor = stored_floats(value);
    double limit =
        tensor->dtype == BF16 && dtype == F16 ? LARGEST_BF16_IN_F16 : largest_float(dtype);
    tensor = converted_weight(rw, tensor, value->name, tensor->dtype, (float)(share * limit));
    if (!tensor)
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
    const Sentinels *sentinels;
    IsNarrowed *is_narrowed;
    const void *context;
    /* An Equal finds one fill by comparing it with another, so either all fills that meet an Equal
     * are saturated, or none. */
    bool includes_equals;
} Saturator;

static bool meets_equal(const Sentinels *sentinels, const Use *use)
{
    return fate_at(sentinels, use) & MEETS_EQUAL;
}

static Saturation plan_saturation(const Saturator *saturator, Value *constant)
{
    const Sentinels *sentinels = saturator->sentinels;
    Saturation plan = {.constant = constant, .is_for_all = true};
    EACH_USE (use, constant) {
        if (is_sentinel_for(sentinels, use) &&
            (saturator->is_narrowed(saturator->context, use) ||
             (saturator->includes_equals && meets_equal(sentinels, use))))
            PUSH(sentinels->rw->arena, &plan.uses, use);
        else if (!use->node || !op_is(use->node->op, READS_SHAPE_ONLY))
            plan.is_for_all = false;
    }
    plan.is_for_all |= !can_be_split(constant);
    return plan;
}

static bool saturates_equal_operand(const Sentinels *sentinels, const Saturation *plan)
{
    if (plan->uses.count && plan->is_for_all)
        return fate_of(sentinels, plan->constant) & MEETS_EQUAL;
    EACH (use, plan->uses)
        if (meets_equal(sentinels, *use))
            return true;
    return false;
}

/* In f16, the lowest number plus a score below -16 is minus infinity. Left padding sees no key at
 * all, so its Softmax would be NaN, and that spreads to real tokens. Half the range leaves room. A
 * graph that has a bound clamps its scores itself, or needs the whole range for what it clamps. */
static double share_of_range(const Sentinels *sentinels, Values too_large)
{
    if (sentinels->rw->settings->dtype != F16 || !sentinels->decoder->interface->mask)
        return 1;
    /* A fused attention knows such a row by the lowest number itself. */
    EACH (attention, sentinels->decoder->attentions)
        if (!attention->qk_matmul)
            return 1;
    EACH (constant, too_large)
        EACH_USE (use, *constant)
            if (is_read_as_bound(use))
                return 1;
    return 0.5;
}

bool saturate_sentinels(const Sentinels *sentinels, IsNarrowed *is_narrowed, const void *context)
{
    Rewriter *rw = sentinels->rw;
    Saturator saturator = {.sentinels = sentinels, .is_narrowed = is_narrowed, .context = context};
    Values too_large = {0};
    EACH (constant, sentinels->constants)
        if (sentinels->extremes[(*constant)->id].largest > largest_float(rw->settings->dtype))
            PUSH(rw->arena, &too_large, *constant);
    EACH (constant, too_large) {
        Saturation plan = plan_saturation(&saturator, *constant);
        saturator.includes_equals |= saturates_equal_operand(sentinels, &plan);
    }
    /* All is planned first, since the tables by value id know nothing of a copy. */
    VEC(Saturation) plans = {0};
    EACH (constant, too_large)
        PUSH(rw->arena, &plans, plan_saturation(&saturator, *constant));
    double share = share_of_range(sentinels, too_large);
    EACH (plan, plans)
        if (plan->uses.count && !saturate(rw, plan, share))
            return false;
    return true;
}
