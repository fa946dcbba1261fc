/* MatMuls whose weights are quantized already. They are never quantized again, which would add one
 * error to another. */
#include "passes/quantize/quantizer.h"

#include "abi/panel.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>

enum { SAMPLE_BYTES = 1 << 16 };

/* A weight's format, in the words of --quantize and --block-size. */
typedef struct Scheme {
    const char *format;
    int64_t block_size; /* 0 if it has no blocks */
} Scheme;

static bool is_power_of_two(double number)
{
    int exponent;
    return frexp(number, &exponent) == 0.5;
}

static bool is_e4m3_power_of_two(uint8_t code)
{
    enum { MANTISSA = 0x07 };
    bool is_subnormal = code <= MANTISSA;
    return is_subnormal ? is_power_of_two(code) : (code & MANTISSA) == 0;
}

/* Judges by the first of them. */
static bool are_e4m3_powers_of_two(Arena *arena, const Tensor *scales)
{
    if (!scales || !scales->size || dtype_bits(scales->dtype) != 8)
        return false;
    Box sample = tensor_box(scales);
    int64_t room = SAMPLE_BYTES;
    for (int axis = sample.rank - 1; axis >= 0; axis--) {
        sample.extent[axis] = MIN(sample.extent[axis], room);
        room /= sample.extent[axis];
    }
    size_t size = box_make_dense(&sample);
    uint8_t *codes = NEW(arena, uint8_t, size);
    Error ignored; /* the writer meets it again, and reports it */
    if (!tensor_read(scales, &sample, codes, &ignored))
        return false;
    for (size_t i = 0; i < size; i++)
        if (!is_e4m3_power_of_two(codes[i]))
            return false;
    return true;
}

/* Both FP4 formats have one operator. MXFP4 is the one whose scales are powers of two. */
static Scheme fp4_scheme(Arena *arena, const WeightView *weight)
{
    double global_scale;
    if (!weight->global_scale)
        return (Scheme){.format = "fp4", .block_size = weight->block_size};
    if (weight->block_size == FP4_BLOCK_SIZE && scalar_of(weight->global_scale, &global_scale) &&
        is_power_of_two(global_scale) && are_e4m3_powers_of_two(arena, constant_of(weight->scales)))
        return (Scheme){.format = "mxfp4", .block_size = format_named("mxfp4")->block};
    return (Scheme){.format = "nvfp4", .block_size = weight->block_size};
}

static Scheme scheme_of(const Quantizer *quantizer, const WeightView *weight, Encoding wanted)
{
    Arena *arena = quantizer->rw->arena;
    Scheme scheme = {.block_size = weight->block_size};
    Dtype code = weight->code_dtype;
    if (weight->node->op == OP_QuantizedMatMul) {
        scheme.format = weight->format ? weight->format : "an unknown format";
        /* It stores any larger block as blocks of a panel. */
        if (weight->block_size == PANEL)
            scheme.block_size = MAX(wanted.block, PANEL);
    } else if (code == F4E2M1 && weight->node->op == OP_QMoE) {
        const Format *format = format_named(moe_form(weight->node).is_mxfp4 ? "mxfp4" : "nvfp4");
        scheme = (Scheme){.format = format->name, .block_size = format->block};
    } else if (code == F4E2M1) {
        scheme = fp4_scheme(arena, weight);
    } else if (code == F8E4M3) {
        scheme.format = weight->block_size == format_named("mxfp8")->block ? "mxfp8" : "fp8";
    } else if (weight->is_bit_packed || code == U4 || code == I4 || code == U8 || code == I8) {
        scheme.format = arena_printf(arena, "int%" PRId64, weight->bits);
    } else {
        scheme.format = dtype_name(code);
    }
    return scheme;
}

static const char *describe_scheme(Arena *arena, Scheme scheme)
{
    if (!scheme.block_size)
        return arena_printf(arena, "%s without blocks", scheme.format);
    return arena_printf(arena, "%s in blocks of %" PRId64, scheme.format, scheme.block_size);
}

static void warn_of_other_accuracy_level(Rewriter *rw, const Node *node)
{
    int64_t asked = rw->settings->accuracy_level;
    bool rounds = attr_int(node, "accuracy_level", 0) == INT8_ACTIVATIONS;
    if (asked != BEST_ACCURACY_LEVEL && rounds && asked != INT8_ACTIVATIONS)
        warn_user(rw, "--accuracy-level does not change MatMuls that are already quantized, and "
                      "these round their activations to int8; start from the float model");
}

bool note_if_quantized(Quantizer *quantizer, const WeightView *weight)
{
    Rewriter *rw = quantizer->rw;
    WeightView stored = weight->is_quantized ? *weight : view_stored_codes(weight);
    /* A MatMulInteger may as well multiply two activations. */
    if (!stored.is_quantized || (stored.node->op == OP_MatMulInteger && !stored.data->tensor))
        return false;
    Encoding wanted = encoding_for(rw, stored.data);
    Scheme scheme = scheme_of(quantizer, &stored, wanted);
    const char *name = weight->data->name, *actual = describe_scheme(rw->arena, scheme);
    if (!wanted.format) {
        add_remark(rw, "'%s' stays %s: %s names it", name, actual,
                   assignment_for(rw, stored.data)->option);
        quantizer->has_excluded = true;
        return true;
    }
    bool has_spare_zero_points = wanted.is_symmetric && stored.is_bit_packed && stored.zero_points;
    if (equals(scheme.format, wanted.format->name) && scheme.block_size == wanted.block &&
        !has_spare_zero_points) {
        quantizer->has_wanted_format = true;
        already_done(rw);
        warn_of_other_accuracy_level(rw, stored.node);
        return true;
    }
    if (has_spare_zero_points)
        actual = arena_printf(rw->arena, "%s with zero points", actual);
    quantizer->has_other_format = true;
    decline(rw, "'%s' is already %s", name, actual);
    warn_user(rw,
              "weights that are already %s cannot be requantized to %s%s in blocks of %" PRId64
              "; start from the float model",
              printable(rw->arena, actual), wanted.is_symmetric ? "symmetric " : "",
              wanted.format->name, wanted.block);
    return true;
}
