#include "passes/dtype/numbers.h"

#include "base/text.h"
#include "eval/evaluate.h"
#include "passes/dtype/codes.h"
#include "passes/dtype/constants.h"
#include "passes/dtype/flags.h"
#include "passes/dtype/growth.h"
#include "passes/dtype/norms.h"
#include "passes/dtype/retype.h"
#include "weights/convert.h"

#include <math.h>

enum { LARGE_MATRIX = 1 << 16 /* elements */, FARTHEST = 8 /* nodes */ };

/* A usual activation can be scaled by this much, up or down, and still fit f16. */
#define F16_HEADROOM 4096.0

/* What is known of a value's size. */
typedef struct Size {
    double scale;      /* that constant factors have given it; 1 for a usual activation */
    bool is_unbounded; /* a sum, a square or a power, or guarded by a tiny constant */
    bool is_count;     /* cast from an integer, so its scale is only a guess */
} Size;

static const Size usual = {.scale = 1};
static const Size amplified = {.scale = 2 * F16_HEADROOM};
static const Size count = {.scale = 2 * F16_HEADROOM, .is_unbounded = true, .is_count = true};

typedef struct Study {
    const Decoder *decoder;
    Dtype dtype;
    Extremes *extremes; /* by value id, as are the next two */
    Size *sizes;
    const char **precise; /* why its every digit counts, or NULL */
    const char **demands; /* by node id, as is the next */
    const bool *amplifies;
    StandIns *stand_ins;
} Study;

static const char is_kept_off_one[] = "it meets a bound that would be rounded to 1";

static bool is_one_of(const Node *node, const char *const *types, size_t length)
{
    return is_among((Strings){.at = (const char **)types, .count = length}, node->type);
}
#define IS_ONE_OF(node, ...)                                                                       \
    is_one_of(node, (const char *const[]){__VA_ARGS__}, COUNT(((const char *const[]){__VA_ARGS__})))

static bool is_float(const Value *value)
{
    return value && is_convertible(value->type.dtype);
}

static Size size_of(const Study *study, const Value *value)
{
    return study->sizes[value->id].scale != 0 ? study->sizes[value->id] : usual;
}

/* bf16 has all but the very end of f32's range, so only a count's digits matter there. */
static bool is_out_of_range(const Study *study, Size size)
{
    if (study->dtype != F16 && !size.is_count)
        return size.scale > largest_float(study->dtype);
    return size.scale > F16_HEADROOM || size.scale < 1 / F16_HEADROOM;
}

static bool overflows(const Study *study, double number)
{
    return number > largest_float(study->dtype);
}

static bool underflows(const Study *study, double number)
{
    return study->dtype == F16 && number > 0 && number < F16_SMALLEST_NORMAL;
}

static bool is_stand_in(const Study *study, const Node *node, int index)
{
    return stands_in(study->stand_ins, &node->inputs[index]);
}

/* Such a bound keeps what follows, such as Log(1 - x) or Atanh(x), from becoming infinite. */
static bool has_bound_near_one(const Study *study, const Node *node)
{
    if (node->op != OP_Clip && node->op != OP_Max && node->op != OP_Min)
        return false;
    for (int i = node->op == OP_Clip ? 1 : 0; i < node->input_count; i++)
        if (input(node, i) && study->extremes[input(node, i)->id].nears_one)
            return true;
    return rounds_to_one(attr_float(node, "min", 0), study->dtype) ||
           rounds_to_one(attr_float(node, "max", 0), study->dtype);
}

/* Whether input `index` is a constant that loses its effect in the new type. */
static bool is_unfit(const Study *study, const Node *node, int index)
{
    Extremes extremes = study->extremes[input(node, index)->id];
    if (is_stand_in(study, node, index))
        return false;
    bool is_guard = node->op == OP_Max || node->op == OP_Clip || node->op == OP_Log ||
                    node->op == OP_Reciprocal || (node->op == OP_Div && index == 1);
    /* A bias that is all noise changes nothing by becoming 0. */
    bool is_bias = extremes.smallest != extremes.largest &&
                   (node->op == OP_Add || node->op == OP_Sub || index >= 2);
    return overflows(study, extremes.largest) ||
           (is_guard && underflows(study, extremes.smallest)) ||
           (!is_bias && underflows(study, extremes.largest));
}

/* Kernels apply an epsilon in f32, and a bound that no number reaches may become infinite. */
static bool has_unfit_attr(const Study *study, const Node *node)
{
    EACH (attr, node->attrs) {
        double size = attr->kind == ATTR_FLOAT ? fabsf(attr->f) : 0;
        if (!strstr(attr->name, "epsilon") && !equals(attr->name, "mask_filter_value") &&
            (underflows(study, size) || (overflows(study, size) && size < 1e30)))
            return true;
    }
    return false;
}

static bool casts_integers(const Study *study, const Node *node)
{
    if ((node->op != OP_Cast && node->op != OP_CastLike) || !is_float(output(node, 0)))
        return false;
    Dtype from = input(node, 0)->type.dtype;
    return !dtype_is_float(from) && dtype_bits(from) > 8 &&
           !holds_flags(study->decoder, study->extremes, input(node, 0));
}

static bool leads_to_root_or_sum(const Value *value, int steps)
{
    const Node *reader = sole_reader(value);
    if (!reader || !steps)
        return false;
    if (reader->op == OP_Sqrt || strncmp(reader->type, "Reduce", strlen("Reduce")) == 0)
        return true;
    return (reader->op == OP_Add || reader->op == OP_Sub || reader->op == OP_Cast ||
            op_is(reader->op, RESHAPES)) &&
           leads_to_root_or_sum(output(reader, 0), steps - 1);
}

/* The cube in Gelu's tanh form is no statistic, and may overflow without harm. */
static bool makes_statistic(const Node *node)
{
    bool squares = node->op == OP_Pow || (node->op == OP_Mul && input(node, 0) == input(node, 1));
    return (squares && leads_to_root_or_sum(output(node, 0), FARTHEST / 2)) ||
           IS_ONE_OF(node, "CumProd", "CumSum", "Exp", "ReduceL1", "ReduceL2", "ReduceLogSum",
                     "ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare",
                     "LpNormalization", "MeanVarianceNormalization");
}

/* Whether its result is of a usual size, whatever the size of its operand. */
static bool bounds_result(const Node *node)
{
    return is_fused_norm(node) || IS_ONE_OF(node, "Cos", "Erf", "HardSigmoid", "Sigmoid", "Sign",
                                            "Sin", "Softmax", "Softsign", "Tanh");
}

/* The scale that an operand brings into a product. A weight that fits brings none into a MatMul. */
static double factor_of(const Study *study, const Node *node, int index)
{
    const Value *value = input(node, index);
    Extremes extremes = study->extremes[value->id];
    if (!stored_floats(value))
        return size_of(study, value).scale;
    if (extremes.largest == 0 || is_stand_in(study, node, index))
        return 1;
    if (node->op == OP_Div && index == 1)
        return extremes.smallest;
    return op_is(node->op, BROADCASTS) || is_unfit(study, node, index) ? extremes.largest : 1;
}

/* What a node's float operands come to. */
typedef struct Operands {
    double product, largest; /* of their scales */
    bool has_usual_activation, has_unbounded, has_count, has_out_of_range, has_unfit, has_fill;
    bool has_unscaled_sums;
} Operands;

static Operands operands_of(const Study *study, const Node *node)
{
    Operands all = {.product = 1,
                    .has_unfit = has_unfit_attr(study, node) || has_bound_near_one(study, node)};
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (!is_float(value) || (node->op == OP_CastLike && i == 1))
            continue;
        Size size = size_of(study, value);
        double factor = factor_of(study, node, i);
        bool divides = (node->op == OP_Div && i == 1) || node->op == OP_Reciprocal;
        all.product *= !divides ? factor : size.is_count ? 1 : 1 / factor;
        /* A bound makes nothing larger. */
        if (i == 0 || !stored_floats(value) || (node->op != OP_Clip && node->op != OP_Min))
            all.largest = MAX(all.largest, factor);
        if (stored_floats(value)) {
            all.has_unfit |= is_unfit(study, node, i);
            all.has_fill |= is_stand_in(study, node, i);
            continue;
        }
        all.has_usual_activation |= !size.is_unbounded && is_activation(study->decoder, value);
        all.has_unbounded |= size.is_unbounded;
        all.has_count |= size.is_count && !divides;
        all.has_unscaled_sums |= size.is_count && holds_unscaled_sums(value);
        all.has_out_of_range |= is_out_of_range(study, size);
    }
    all.largest = all.largest > 0 ? all.largest : 1;
    return all;
}

static Size elementwise_size(const Study *study, const Node *node, Operands in)
{
    bool multiplies = node->op == OP_Mul || node->op == OP_Div || node->op == OP_Reciprocal;
    if (multiplies && (in.has_fill || (in.has_unscaled_sums && in.has_usual_activation)))
        return usual;
    Size size = {
        .scale = multiplies ? in.product : in.largest,
        .is_unbounded =
            (in.has_unbounded && !in.has_usual_activation) || (in.has_unfit && !multiplies),
        /* Times an activation, a count keeps its size and has no exact digits left to lose. */
        .is_count = in.has_count && !(multiplies && in.has_usual_activation),
    };
    double exponent;
    if (node->op == OP_Sqrt)
        size.scale = sqrt(size.scale);
    if (node->op == OP_Log || node->op == OP_Exp)
        size.scale = 1;
    if (node->op == OP_Pow)
        size.scale =
            scalar_of(input(node, 1), &exponent) ? pow(factor_of(study, node, 0), exponent) : 1;
    size.is_count &= size.scale > F16_HEADROOM;
    return size;
}

/* alpha * A * B + beta * C, for Gemm and FusedMatMul. */
static double scale_of_scaled_product(const Study *study, const Node *node)
{
    double alpha = fabsf(attr_float(node, "alpha", 1)), beta = fabsf(attr_float(node, "beta", 1));
    double product = alpha * factor_of(study, node, 0) * factor_of(study, node, 1);
    const Value *bias = input(node, 2);
    if (!is_float(bias))
        return product;
    return fmax(product, beta * (stored_floats(bias) ? study->extremes[bias->id].largest
                                                     : size_of(study, bias).scale));
}

/* Of a node that is not elementwise. Unless it has a factor of its own, it makes a usual result of
 * operands that are in range. */
static Size mixed_size(const Study *study, const Node *node, Operands in)
{
    bool is_product = op_is(node->op, IS_MATMUL | CONVOLVES);
    bool is_spoilt = in.has_out_of_range || in.has_unfit;
    if (is_product && (attr_float(node, "alpha", 1) != 1 || attr_float(node, "beta", 1) != 1))
        return (Size){.scale = scale_of_scaled_product(study, node),
                      .is_count = in.has_count && is_spoilt};
    const Value *scale = equals(node->type, "DequantizeLinear") ? input(node, 1) : NULL;
    double reach = scale ? study->extremes[scale->id].largest * largest_code(node) : 0;
    if (reach > 0)
        return (Size){.scale = reach};
    return is_spoilt
               ? (Size){.scale = is_product ? in.product : in.largest, .is_count = in.has_count}
               : usual;
}

/* Sets *demand if the node must compute in f32. */
static Size result_size(const Study *study, const Node *node, const char **demand)
{
    if (casts_integers(study, node) || node->op == OP_Range) {
        *demand = "it makes floats of integers";
        return count;
    }
    if (study->dtype == F16 && study->amplifies[node->id]) {
        *demand = "the model's weights are large enough to take its result out of range";
        return amplified;
    }
    if (node->op == OP_Cast && output(node, 0)->type.dtype != F32)
        return usual; /* the model narrows it itself */

    Operands in = operands_of(study, node);
    bool is_elementwise = op_is(node->op, MAPS | BROADCASTS) || only_moves(node->op) ||
                          IS_ONE_OF(node, "Acos", "Acosh", "Asin", "Atanh");
    bool is_bounded = bounds_result(node);
    Size size = is_bounded       ? usual
                : is_elementwise ? elementwise_size(study, node, in)
                                 : mixed_size(study, node, in);
    size.is_unbounded |= makes_statistic(node) && !is_bounded;
    size.scale = fmin(fmax(size.scale, 1e-100), 1e100);

    if (in.has_unfit)
        *demand = "one of its constants is too large or too small";
    else if (in.has_out_of_range || is_out_of_range(study, size))
        *demand = in.has_count ? "it computes with integers that were cast to float"
                               : "factors take its values out of range";
    else if (makes_statistic(node) || (in.has_unbounded && (is_elementwise || is_bounded)))
        *demand = "it computes a statistic, or reads one";
    return size;
}

static void widen_to(Study *study, const Value *value, const Value *source)
{
    if (!is_float(value) || !is_float(source))
        return;
    Size size = size_of(study, value), other = size_of(study, source);
    Extremes stored = study->extremes[source->id];
    if (!stored.may_stand_in &&
        (overflows(study, stored.largest) || underflows(study, stored.largest)))
        other.scale = stored.largest;
    study->sizes[value->id] = (Size){
        .scale = is_out_of_range(study, other) ? other.scale : size.scale,
        .is_unbounded = size.is_unbounded || other.is_unbounded,
        .is_count = size.is_count || other.is_count,
    };
}

/* Calls `link` for each value that an If, a Loop or a Scan hands on, with where it comes from. */
static void each_handover(Study *study, const Node *node,
                          void (*link)(Study *, const Value *to, const Value *from))
{
    size_t skipped = equals(node->type, "Loop") ? 1 : 0; /* its body gives the condition first */
    EACH (attr, node->attrs) {
        const Graph *body = attr->kind == ATTR_GRAPH ? attr->graphs[0] : NULL;
        for (size_t i = 0; body && i < body->inputs.count; i++) {
            link(study, body->inputs.at[i], input(node, (int)i));
            if (i >= skipped && i - skipped < body->outputs.count)
                link(study, body->inputs.at[i], body->outputs.at[i - skipped]->use.value);
        }
        for (size_t i = skipped; body && i < body->outputs.count; i++)
            link(study, output(node, (int)(i - skipped)), body->outputs.at[i]->use.value);
    }
}

static void sweep_forwards(Study *study, Nodes nodes)
{
    EACH (each, nodes) {
        const Node *node = *each;
        if (has_subgraphs(node)) {
            each_handover(study, node, widen_to);
            continue;
        }
        Size size = result_size(study, node, &study->demands[node->id]);
        for (int i = 0; i < node->output_count; i++)
            if (is_float(output(node, i)))
                study->sizes[output(node, i)->id] = size;
        /* A skip-norm also hands on its sum, which it has not normalized. */
        if (op_is(node->op, NORMALIZES) && is_float(output(node, SKIP_NORM_SUM)))
            study->sizes[output(node, SKIP_NORM_SUM)->id].scale = operands_of(study, node).largest;
    }
}

/* Why every digit of input `index` counts, or NULL. */
static const char *why_precise(const Study *study, const Node *node, int index)
{
    if (IS_ONE_OF(node, "Cos", "Sin", "Tan"))
        return "it feeds Sin or Cos";
    if (IS_ONE_OF(node, "GridSample", "MaxRoiPool", "RoiAlign") && index == 1)
        return "it gives coordinates";
    Dtype result = output(node, 0) ? output(node, 0)->type.dtype : NO_DTYPE;
    bool gives_integers =
        node->op == OP_Cast && dtype_is_number(result) && !dtype_is_float(result) && result != BOOL;
    if (gives_integers || IS_ONE_OF(node, "BitCast", "Ceil", "Floor", "Mod", "Range", "Round") ||
        (equals(node->type, "OneHot") && index < 2))
        return "it feeds a rounding to whole numbers";
    return has_bound_near_one(study, node) ? is_kept_off_one : NULL;
}

/* The result of a norm or a wide product carries the rounding of all that came before it anyway. */
static bool ends_precision(const Node *node)
{
    if (is_fused_norm(node) || divides_by_spread(node) || op_is(node->op, IS_ATTENTION))
        return true;
    for (int i = 0; op_is(node->op, IS_MATMUL | CONVOLVES) && i < node->input_count; i++) {
        const Value *weight = input(node, i);
        const Node *transpose = made_by(weight, OP_Transpose);
        weight = transpose ? input(transpose, 0) : weight;
        if (weight && weight->tensor && tensor_count(weight->tensor) >= LARGE_MATRIX)
            return true;
    }
    return false;
}

/* The distance from 1 matters only back to the node that makes it, such as a Sigmoid. Any other
 * reason reaches further, and so prevails. */
static void note_precise(Study *study, const Value *value, const char *why)
{
    if (why != is_kept_off_one || !study->precise[value->id])
        study->precise[value->id] = why;
}

static void pass_precision_back(Study *study, const Value *value, const Value *source)
{
    if (value && is_float(source) && study->precise[value->id])
        note_precise(study, source, study->precise[value->id]);
}

/* Why every digit of a node's results counts, as far as the node can keep them; or NULL. */
static const char *why_results_are_precise(const Study *study, const Node *node)
{
    const char *why = NULL;
    for (int i = 0; i < node->output_count && !ends_precision(node); i++)
        if (output(node, i) && study->precise[output(node, i)->id] &&
            (!why || why == is_kept_off_one))
            why = study->precise[output(node, i)->id];
    return why == is_kept_off_one && op_is(node->op, IS_MATMUL | CONVOLVES) ? NULL : why;
}

static void sweep_backwards(Study *study, Nodes nodes)
{
    for (size_t n = nodes.count; n--;) {
        const Node *node = nodes.at[n];
        if (has_subgraphs(node)) {
            each_handover(study, node, pass_precision_back);
            continue;
        }
        const char *inherited = why_results_are_precise(study, node);
        bool hands_back = inherited && !(inherited == is_kept_off_one && bounds_result(node));
        for (int i = 0; i < node->input_count; i++) {
            const char *why = why_precise(study, node, i);
            if (!is_float(input(node, i)) || (node->op == OP_CastLike && i == 1))
                continue;
            if (why) {
                note_precise(study, input(node, i), why);
                study->demands[node->id] = why;
            }
            if (hands_back)
                note_precise(study, input(node, i), inherited);
        }
        if (inherited)
            study->demands[node->id] = inherited;
    }
}

static void note_if_wide(const Study *study, const Value *value, const char **wide)
{
    if (!is_float(value))
        return;
    Extremes stored = study->extremes[value->id];
    if (study->precise[value->id])
        wide[value->id] = study->precise[value->id];
    else if (!stored.may_stand_in &&
             (overflows(study, stored.largest) || underflows(study, stored.largest)))
        wide[value->id] = "its values are too large or too small";
    else if (is_out_of_range(study, size_of(study, value)))
        wide[value->id] = size_of(study, value).is_count
                              ? "it holds integers that were cast to float"
                              : "factors take it out of range";
}

/* By value id: whether it may outgrow a stand-in that is saturated to f16. */
static const bool *find_large(Rewriter *rw, const Study *study)
{
    bool *is_large = NEW(rw->arena, bool, rw->model->value_count);
    for (uint32_t id = 0; id < rw->model->value_count; id++)
        is_large[id] = study->extremes[id].largest > 0
                           ? study->extremes[id].largest > F16_HEADROOM
                           : study->sizes[id].scale > F16_HEADROOM || study->sizes[id].is_unbounded;
    return is_large;
}

static void sweep(Study *study, const Model *model, Nodes nodes)
{
    /* The second round sees what a loop carries from one of its rounds to the next. */
    for (int round = 0; round < (model->graph->next ? 2 : 1); round++) {
        sweep_forwards(study, nodes);
        sweep_backwards(study, nodes);
    }
}

bool study_numbers(Rewriter *rw, const Decoder *decoder, Nodes nodes, Dtype dtype, Numbers *numbers)
{
    Model *model = rw->model;
    Study study = {.decoder = decoder,
                   .dtype = dtype,
                   .extremes = NEW(rw->arena, Extremes, model->value_count),
                   .sizes = NEW(rw->arena, Size, model->value_count),
                   .precise = NEW(rw->arena, const char *, model->value_count),
                   .demands = NEW(rw->arena, const char *, model->nodes.count)};
    *numbers = (Numbers){.demands = study.demands,
                         .wide = NEW(rw->arena, const char *, model->value_count)};
    if (dtype == F32)
        return true;
    if (!survey_constants(rw, study.extremes))
        return false;
    numbers->stand_ins = study.stand_ins = find_stand_ins(rw, decoder, nodes, study.extremes);
    study.amplifies = find_amplifiers(rw, nodes, study.extremes);
    /* A caller who goes on feeding f32 may go on masking with its lowest number. */
    EACH (value, model->graph->inputs)
        if (rw->settings->keeps_io_types && (*value)->type.dtype == F32 &&
            is_additive_mask(study.stand_ins, *value))
            study.sizes[(*value)->id] = count;
    sweep(&study, model, nodes);
    /* A stand-in that turns out to be a number makes other values large in its turn. */
    while (dtype == F16 && drop_outgrown_stand_ins(study.stand_ins, find_large(rw, &study)))
        sweep(&study, model, nodes);
    EACH (value, model->graph->inputs)
        note_if_wide(&study, *value, numbers->wide);
    EACH (value, model->graph->initializers)
        note_if_wide(&study, *value, numbers->wide);
    EACH (node, nodes)
        for (int i = 0; i < (*node)->output_count; i++)
            note_if_wide(&study, output(*node, i), numbers->wide);
    return true;
}
