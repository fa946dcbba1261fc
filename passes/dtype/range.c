/* The forward analysis: from each node whose result may be far larger or smaller than usual, on to
 * the node that brings it back into range. */
#include "passes/dtype/study.h"

#include "eval/evaluate.h"
#include "passes/dtype/binary.h"
#include "passes/dtype/codes.h"
#include "passes/dtype/norms.h"
#include "weights/convert.h"

#include <math.h>

/* How many nodes may stand between a square and the sum or root that makes a statistic of it. */
enum { STEPS_TO_STATISTIC = 4 };

/* Scales are clamped to this and its inverse, so that a long chain of factors stays finite. */
#define LARGEST_SCALE 1e100

static const Magnitude usual = {.scale = 1};
static const Magnitude amplified = {.scale = 2 * F16_HEADROOM};

static Magnitude magnitude_of(const Study *study, const Value *value)
{
    return study->magnitudes[value->id].scale != 0 ? study->magnitudes[value->id] : usual;
}

/* bf16 has all but the very end of f32's range. But it holds few integers exactly, so a count is
 * held to the narrow limits in both types. */
static bool is_out_of_range(const Study *study, Magnitude magnitude)
{
    if (study->dtype != F16 && !magnitude.is_count)
        return magnitude.scale > largest_float(study->dtype);
    return magnitude.scale > F16_HEADROOM || magnitude.scale < 1 / F16_HEADROOM;
}

static bool overflows(const Study *study, double number)
{
    return number > largest_float(study->dtype);
}

static bool underflows(const Study *study, double number)
{
    return study->dtype == F16 && number > 0 && number < F16_SMALLEST_NORMAL;
}

static bool is_sentinel_input(const Study *study, const Node *node, int index)
{
    return is_sentinel_for(study->sentinels, &node->inputs[index]);
}

bool has_bound_near_one(const Study *study, const Node *node)
{
    if (node->op != OP_Clip && node->op != OP_Max && node->op != OP_Min)
        return false;
    int first_bound = node->op == OP_Clip ? 1 : 0;
    for (int i = first_bound; i < node->input_count; i++)
        if (input(node, i) && study->extremes[input(node, i)->id].has_near_one)
            return true;
    return rounds_to_one(attr_float(node, "min", 0), study->dtype) ||
           rounds_to_one(attr_float(node, "max", 0), study->dtype);
}

/* Whether input `index` is a constant that loses its effect in the new type. */
static bool is_spoilt_constant(const Study *study, const Node *node, int index)
{
    Extremes extremes = study->extremes[input(node, index)->id];
    if (is_sentinel_input(study, node, index))
        return false;
    /* These read a tiny constant to keep a value off 0. */
    bool is_guard = node->op == OP_Max || node->op == OP_Clip || node->op == OP_Log ||
                    node->op == OP_Reciprocal || (node->op == OP_Div && index == 1);
    /* A bias that is all noise changes nothing by becoming 0. */
    enum { FIRST_BIAS_INPUT = 2 }; /* of Conv, Gemm and the norms */
    bool is_bias = extremes.smallest != extremes.largest &&
                   (node->op == OP_Add || node->op == OP_Sub || index >= FIRST_BIAS_INPUT);
    return overflows(study, extremes.largest) ||
           (is_guard && underflows(study, extremes.smallest)) ||
           (!is_bias && underflows(study, extremes.largest));
}

/* Kernels apply an epsilon in f32, and a bound that no number reaches may become infinite. */
static bool has_spoilt_attr(const Study *study, const Node *node)
{
    EACH (attr, node->attrs) {
        double magnitude = attr->kind == ATTR_FLOAT ? fabsf(attr->f) : 0;
        if (!strstr(attr->name, "epsilon") && !equals(attr->name, "mask_filter_value") &&
            (underflows(study, magnitude) ||
             (overflows(study, magnitude) && magnitude < PRACTICALLY_INFINITE)))
            return true;
    }
    return false;
}

/* Integers of 8 bits, and zeros and ones, are exact in every float type. */
static bool casts_from_integers(const Study *study, const Node *node)
{
    if ((node->op != OP_Cast && node->op != OP_CastLike) || !is_float(output(node, 0)))
        return false;
    Dtype from = input(node, 0)->type.dtype;
    return !dtype_is_float(from) && dtype_bits(from) > 8 &&
           !holds_zeros_and_ones(study->decoder, study->extremes, input(node, 0));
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
    return (squares && leads_to_root_or_sum(output(node, 0), STEPS_TO_STATISTIC)) ||
           TYPE_IS_AMONG(node, "CumProd", "CumSum", "Exp", "ReduceL1", "ReduceL2", "ReduceLogSum",
                         "ReduceLogSumExp", "ReduceMean", "ReduceProd", "ReduceSum",
                         "ReduceSumSquare", "LpNormalization", "MeanVarianceNormalization");
}

bool bounds_result(const Node *node)
{
    return is_fused_norm(node) || TYPE_IS_AMONG(node, "Cos", "Erf", "HardSigmoid", "Sigmoid",
                                                "Sign", "Sin", "Softmax", "Softsign", "Tanh");
}

/* The scale that input `index` contributes to a multiplication. A weight that fits the new type
 * contributes none to a MatMul. */
static double factor_of(const Study *study, const Node *node, int index)
{
    const Value *value = input(node, index);
    Extremes extremes = study->extremes[value->id];
    if (!stored_floats(value))
        return magnitude_of(study, value).scale;
    if (extremes.largest == 0 || is_sentinel_input(study, node, index))
        return 1;
    if (node->op == OP_Div && index == 1)
        return extremes.smallest;
    return op_is(node->op, BROADCASTS) || is_spoilt_constant(study, node, index) ? extremes.largest
                                                                                 : 1;
}

/* A summary of a node's float operands. */
typedef struct Operands {
    double product, largest; /* of their scales */
    /* Of the constants among them. */
    bool has_spoilt_constant, has_sentinel;
    /* Of the others. */
    bool has_usual_activation, has_unbounded, has_count, has_out_of_range;
    bool has_unscaled_sums; /* see codes.h */
} Operands;

static Operands operands_of(const Study *study, const Node *node)
{
    Operands all = {.product = 1,
                    .has_spoilt_constant =
                        has_spoilt_attr(study, node) || has_bound_near_one(study, node)};
    for (int i = 0; i < node->input_count; i++) {
        const Value *value = input(node, i);
        if (!reads_floats(node, i))
            continue;
        Magnitude magnitude = magnitude_of(study, value);
        double factor = factor_of(study, node, i);
        bool divides = (node->op == OP_Div && i == 1) || node->op == OP_Reciprocal;
        if (!divides)
            all.product *= factor;
        else if (!magnitude.is_count) /* a count's scale is a guess, and it may well be 1 */
            all.product *= 1 / factor;
        /* A bound makes nothing larger. */
        if (i == 0 || !stored_floats(value) || (node->op != OP_Clip && node->op != OP_Min))
            all.largest = MAX(all.largest, factor);
        if (stored_floats(value)) {
            all.has_spoilt_constant |= is_spoilt_constant(study, node, i);
            all.has_sentinel |= is_sentinel_input(study, node, i);
            continue;
        }
        all.has_usual_activation |= !magnitude.is_unbounded && is_activation(study->decoder, value);
        all.has_unbounded |= magnitude.is_unbounded;
        all.has_count |= magnitude.is_count && !divides;
        all.has_unscaled_sums |= magnitude.is_count && holds_unscaled_sums(value);
        all.has_out_of_range |= is_out_of_range(study, magnitude);
    }
    if (all.largest == 0)
        all.largest = 1;
    return all;
}

/* A stored table counts if it has many levels. One with a single level is a mask. */
static double offset_of(const Study *study, const Node *node, int index)
{
    const Value *value = input(node, index);
    Extremes extremes = study->extremes[value->id];
    if (!stored_floats(value))
        return magnitude_of(study, value).offset;
    bool is_mask = extremes.smallest == extremes.largest || is_sentinel_input(study, node, index);
    return is_mask ? 0 : extremes.largest;
}

static double elementwise_offset(const Study *study, const Node *node, Operands in)
{
    bool multiplies = node->op == OP_Mul || node->op == OP_Div;
    double offset = 0;
    for (int i = 0; i < (node->op == OP_Div ? 1 : node->input_count); i++) {
        if (!reads_floats(node, i) || (multiplies && stored_floats(input(node, i))))
            continue;
        double factor = multiplies ? in.product / factor_of(study, node, i) : 1;
        offset = fmax(offset, factor * offset_of(study, node, i));
    }
    return node->op == OP_Log ? 0 : offset;
}

bool has_large_offset(const Study *study, const Value *value)
{
    enum { LARGE_OFFSET = 64 }; /* where f16 has steps of 1/16 */
    double stored = study->extremes[value->id].largest;
    return (stored_floats(value) ? stored : magnitude_of(study, value).offset) > LARGE_OFFSET;
}

static Magnitude elementwise_magnitude(const Study *study, const Node *node, Operands in)
{
    bool multiplies = node->op == OP_Mul || node->op == OP_Div || node->op == OP_Reciprocal;
    if (multiplies && (in.has_sentinel || (in.has_unscaled_sums && in.has_usual_activation)))
        return usual;
    Magnitude magnitude = {
        .scale = multiplies ? in.product : in.largest,
        .offset = elementwise_offset(study, node, in),
        .is_unbounded = (in.has_unbounded && !in.has_usual_activation) ||
                        (in.has_spoilt_constant && !multiplies),
        /* Times an activation, a count keeps its magnitude and has no exact digits left to lose. */
        .is_count = in.has_count && !(multiplies && in.has_usual_activation),
    };
    double exponent;
    if (node->op == OP_Sqrt)
        magnitude.scale = sqrt(magnitude.scale);
    if (node->op == OP_Log || node->op == OP_Exp)
        magnitude.scale = 1;
    if (node->op == OP_Pow)
        magnitude.scale =
            scalar_of(input(node, 1), &exponent) ? pow(factor_of(study, node, 0), exponent) : 1;
    magnitude.is_count &= magnitude.scale > F16_HEADROOM;
    return magnitude;
}

/* alpha * A * B + beta * C, for Gemm and FusedMatMul. */
static double gemm_scale(const Study *study, const Node *node)
{
    double alpha = fabsf(attr_float(node, "alpha", 1)), beta = fabsf(attr_float(node, "beta", 1));
    double product = alpha * factor_of(study, node, 0) * factor_of(study, node, 1);
    const Value *bias = input(node, 2);
    if (!is_float(bias))
        return product;
    return fmax(product, beta * (stored_floats(bias) ? study->extremes[bias->id].largest
                                                     : magnitude_of(study, bias).scale));
}

/* Of a node that mixes elements, such as a MatMul or a pooling. Unless it has a factor of its own,
 * it makes a usual result of operands that are in range. */
static Magnitude mixed_magnitude(const Study *study, const Node *node, Operands in)
{
    bool is_matmul = op_is(node->op, IS_MATMUL | CONVOLVES);
    bool is_spoilt = in.has_out_of_range || in.has_spoilt_constant;
    if (is_matmul && (attr_float(node, "alpha", 1) != 1 || attr_float(node, "beta", 1) != 1))
        return (Magnitude){.scale = gemm_scale(study, node), .is_count = in.has_count && is_spoilt};
    if (equals(node->type, "DequantizeLinear") && input(node, 1)) {
        double largest = study->extremes[input(node, 1)->id].largest * largest_code(node);
        if (largest > 0)
            return (Magnitude){.scale = largest};
    }
    if (!is_spoilt)
        return usual;
    return (Magnitude){.scale = is_matmul ? in.product : in.largest, .is_count = in.has_count};
}

/* Sets *why_f32 if the node must compute in f32. */
static Magnitude result_magnitude(const Study *study, const Node *node, const char **why_f32)
{
    if (casts_from_integers(study, node) || node->op == OP_Range) {
        *why_f32 = "it turns integers into floats, which could overflow or be rounded";
        return COUNT_MAGNITUDE;
    }
    if (study->dtype == F16 && study->amplifies[node->id]) {
        *why_f32 = "the model's weights are large enough to make its result overflow";
        return amplified;
    }
    if (node->op == OP_Cast && output(node, 0)->type.dtype != F32)
        return usual; /* the model narrows it itself */

    Operands in = operands_of(study, node);
    bool is_elementwise = op_is(node->op, MAPS | BROADCASTS) || only_moves(node->op) ||
                          TYPE_IS_AMONG(node, "Acos", "Acosh", "Asin", "Atanh");
    bool is_bounded = bounds_result(node);
    Magnitude result = usual;
    if (!is_bounded) {
        result = is_elementwise ? elementwise_magnitude(study, node, in)
                                : mixed_magnitude(study, node, in);
        result.is_unbounded |= makes_statistic(node);
        result.scale = fmin(fmax(result.scale, 1 / LARGEST_SCALE), LARGEST_SCALE);
    }

    if (in.has_spoilt_constant)
        *why_f32 = "one of its constants is too large or too small";
    else if (in.has_out_of_range || is_out_of_range(study, result))
        *why_f32 = in.has_count ? "it computes with integers that were cast to float"
                                : "constant factors scale its values out of the type's range";
    else if (makes_statistic(node) || (in.has_unbounded && (is_elementwise || is_bounded)))
        *why_f32 = "it computes or reads a sum, mean, square or exponential that could overflow";
    return result;
}

static bool is_constant_out_of_range(const Study *study, const Value *value)
{
    Extremes stored = study->extremes[value->id];
    return !stored.may_be_sentinel &&
           (overflows(study, stored.largest) || underflows(study, stored.largest));
}

/* Where several values flow into one, the worst of them counts. */
static void merge_magnitude(Study *study, const Value *to, const Value *from)
{
    if (!is_float(to) || !is_float(from))
        return;
    Magnitude known = magnitude_of(study, to), other = magnitude_of(study, from);
    if (is_constant_out_of_range(study, from))
        other.scale = study->extremes[from->id].largest;
    study->magnitudes[to->id] = (Magnitude){
        .scale = is_out_of_range(study, other) ? other.scale : known.scale,
        .offset = fmax(known.offset, other.offset),
        .is_unbounded = known.is_unbounded || other.is_unbounded,
        .is_count = known.is_count || other.is_count,
    };
}

void propagate_ranges(Study *study, Nodes nodes)
{
    EACH (each, nodes) {
        const Node *node = *each;
        if (has_subgraphs(node)) {
            each_subgraph_edge(study, node, merge_magnitude);
            continue;
        }
        Magnitude result = result_magnitude(study, node, &study->node_needs_f32[node->id]);
        for (int i = 0; i < node->output_count; i++)
            if (is_float(output(node, i)))
                study->magnitudes[output(node, i)->id] = result;
        /* A skip-norm also gives its sum, which it has not normalized. */
        const Value *sum = op_is(node->op, NORMALIZES) ? output(node, SKIP_NORM_SUM) : NULL;
        if (sum && is_convertible(sum->type.dtype))
            study->magnitudes[sum->id].scale = operands_of(study, node).largest;
    }
}

const char *why_out_of_range(const Study *study, const Value *value)
{
    Magnitude magnitude = magnitude_of(study, value);
    if (is_constant_out_of_range(study, value))
        return "its values are too large or too small";
    if (!is_out_of_range(study, magnitude))
        return NULL;
    return magnitude.is_count ? "it holds integers that were cast to float"
                              : "constant factors scale it out of the type's range";
}
