#include "verify/tolerance.h"

#include "base/text.h"
#include "model/weight.h"
#include "target/needs.h"

enum { NOT_QUANTIZED = INT32_MAX, E4M3_WORTH_IN_BITS = 6 };

/* The precision of the weight that a node dequantizes, as that of integers with so many bits. */
static int64_t weight_bits(const Node *node)
{
    WeightView weight = view_weight(node);
    bool dequantizes = weight.scales || weight.format;
    if (!dequantizes || weight.use == WEIGHT_LOOKED_UP)
        return NOT_QUANTIZED;
    return weight.code_dtype == F8E4M3 ? E4M3_WORTH_IN_BITS : weight.bits;
}

/* Where a model rounds. */
typedef struct Precision {
    Dtype coarsest_float;
    int64_t fewest_weight_bits;
    bool rounds_in_matmul; /* MatMulNBits with an accuracy_level */
    bool has_quantizers;   /* of activations */
} Precision;

static Dtype coarser(Dtype a, Dtype b)
{
    return dtype_is_float(b) && dtype_epsilon(b) > dtype_epsilon(a) ? b : a;
}

static Precision precision_of(const Model *model)
{
    Precision precision = {.coarsest_float = F32, .fewest_weight_bits = NOT_QUANTIZED};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (output(node, 0))
                precision.coarsest_float =
                    coarser(precision.coarsest_float, output(node, 0)->type.dtype);
            precision.fewest_weight_bits = MIN(precision.fewest_weight_bits, weight_bits(node));
            precision.has_quantizers |= equals(node->type, "DynamicQuantizeLinear");
            precision.rounds_in_matmul |=
                node->op == OP_MatMulNBits && nbits_form(node).rounds_activations;
        }
    }
    return precision;
}

static double float_tolerance(Dtype dtype)
{
    switch (dtype) {
    case BF16: return 1.5e-1;
    case F16: return 2e-2;
    default: return 1e-4;
    }
}

static double quantized_tolerance(int64_t bits)
{
    if (bits == 3)
        return 0.9;
    if (bits < 6)
        return 0.7;
    return bits < 8 ? 0.3 : 0.15;
}

void derive_tolerance(const Model *const models[2], Verification *verification, Arena *arena)
{
    enum { ACTIVATION_BITS = 8 };
    Precision a = precision_of(models[0]), b = precision_of(models[1]);
    Dtype coarsest = coarser(a.coarsest_float, b.coarsest_float);
    verification->tolerance = float_tolerance(coarsest);
    verification->tolerance_reason = arena_printf(arena, "for %s", dtype_name(coarsest));
    bool one_is_float =
        (a.fewest_weight_bits == NOT_QUANTIZED) != (b.fewest_weight_bits == NOT_QUANTIZED);
    /* A quantizer turns the least difference in its input into a whole step. */
    if (one_is_float || a.rounds_in_matmul != b.rounds_in_matmul || a.has_quantizers ||
        b.has_quantizers) {
        int64_t bits =
            one_is_float ? MIN(a.fewest_weight_bits, b.fewest_weight_bits) : ACTIVATION_BITS;
        verification->tolerance = MAX(verification->tolerance, quantized_tolerance(bits));
        verification->tolerance_reason = "at the median token, because of quantization";
        verification->takes_median = true;
    }
}
