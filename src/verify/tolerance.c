#include "verify/tolerance.h"

#include "base/text.h"
#include "rounding/match.h"
#include "target/needs.h"

#include <math.h>

static const double INT8_ACTIVATIONS_TOLERANCE = 0.15;
/* Twins differ so little that few ties tip, while a faulty expert spoils its share of tokens. */
static const double MEDIAN = 0.5, MOST_TOKENS_QUANTILE = 0.9;

Arithmetic arithmetic_of(const Model *model)
{
    Arithmetic arithmetic = {.coarsest_float = coarsest_float(model)};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Op op = named_op(node);
            arithmetic.rounds_activations |=
                op == OP_DynamicQuantizeLinear || equals(node->type, "DynamicQuantizeMatMul") ||
                (op == OP_QMoE && moe_form(node).rounds_activations) ||
                ((op == OP_MatMulNBits || op == OP_QuantizedMatMul) &&
                 attr_int(node, "accuracy_level", 0) == INT8_ACTIVATIONS);
            arithmetic.may_round_activations |= equals(node->type, "DequantizeLinear");
            arithmetic.has_static_quantizers |=
                equals(node->type, "QuantizeLinear") && input(node, 0) && !input(node, 0)->tensor;
            arithmetic.makes_choices |= op == OP_TopK || is_moe(op) || equals(node->type, "ArgMax");
        }
    }
    return arithmetic;
}

Arithmetic combined_arithmetic(Arithmetic first, Arithmetic second)
{
    return (Arithmetic){
        .coarsest_float = coarser_float(first.coarsest_float, second.coarsest_float),
        .rounds_activations = first.rounds_activations || second.rounds_activations ||
                              first.has_static_quantizers != second.has_static_quantizers,
        .may_round_activations = first.may_round_activations || second.may_round_activations,
        .makes_choices = first.makes_choices};
}

static double float_tolerance(Dtype dtype, Setting setting)
{
    switch (dtype) {
    case BF16: return setting == AS_TWINS ? 4e-2 : 1.5e-1;
    case F16: return setting == AS_TWINS ? 5e-3 : 2e-2;
    /* A device may multiply f32 with 10 bits of mantissa. */
    default: return setting == ON_A_DEVICE ? 2e-2 : 1e-4;
    }
}

/* A quantizer turns the least difference in its input into a whole step. */
static bool has_int8_activations(Arithmetic arithmetic, Setting setting)
{
    return arithmetic.rounds_activations ||
           (arithmetic.may_round_activations && setting >= OPTIMIZED);
}

void derive_tolerance(Arithmetic arithmetic, Setting setting, Trial *trial, Arena *arena)
{
    Dtype dtype = arithmetic.coarsest_float;
    bool is_coarse = dtype != F32 || setting == ON_A_DEVICE;
    trial->tolerance = float_tolerance(dtype, setting);
    trial->tolerance_reason = arena_printf(arena, "for %s%s", dtype_name(dtype),
                                           setting == AS_TWINS && dtype != F32 ? " constants" : "");
    trial->quantile = 1;
    if (is_coarse && arithmetic.makes_choices)
        trial->quantile = setting == AS_TWINS ? MOST_TOKENS_QUANTILE : MEDIAN;
    if (has_int8_activations(arithmetic, setting)) {
        trial->tolerance = MAX(trial->tolerance, INT8_ACTIVATIONS_TOLERANCE);
        trial->tolerance_reason = "for int8 activations";
        trial->quantile = MEDIAN;
    }
}

double noise_for(Arithmetic arithmetic, Setting setting)
{
    const double of_int8 = 0x1p-6, of_f32_sums = 0x1p-22;
    Dtype dtype = setting == ON_A_DEVICE ? coarser_float(arithmetic.coarsest_float, F16)
                                         : arithmetic.coarsest_float;
    double noise = MAX(dtype_epsilon(dtype) / 2, of_f32_sums);
    return has_int8_activations(arithmetic, setting) ? MAX(noise, of_int8) : noise;
}

bool widen_tolerance(double movement, Setting setting, bool is_strictest, Trial *trial,
                     Arena *arena)
{
    /* Twins differ in a few constants, while a model as written rounds at every node. */
    const double margin = setting == AS_TWINS ? 2 : 4;
    /* Beyond this, nothing would be left that tells a right graph from a wrong one. */
    const double widest_of_strictest = 0.15;
    double tolerance =
        is_strictest ? MIN(margin * movement, widest_of_strictest) : margin * movement;
    if (!isfinite(movement) || tolerance <= trial->tolerance)
        return false;
    trial->tolerance = tolerance;
    trial->tolerance_reason = arena_printf(
        arena, "since noise as small as the rounding moves the first model by %.1e", movement);
    return true;
}
