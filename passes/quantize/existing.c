/* Products whose weights are quantized already. They are never quantized again, which would add
 * one error to another. */
#include "passes/quantize/steps.h"

#include "abi/panel.h"
#include "base/text.h"
#include "weights/rearrange.h"

#include <inttypes.h>
#include <math.h>

enum { FP8_DEFAULT_BLOCK = 128, SAMPLE_BYTES = 1 << 16 };

typedef struct Scheme {
    const char *format;
    int64_t block; /* 0 if it has none */
} Scheme;

static bool is_power_of_two(double number)
{
    return frexp(number, &(int){0}) == 0.5;
}

static bool is_e4m3_power_of_two(uint8_t code)
{
    enum { MANTISSA = 0x07 };
    return code > MANTISSA ? !(code & MANTISSA) : is_power_of_two(code);
}

/* Both FP4 formats have one operator. MXFP4 is the one whose scales are powers of two. */
static Scheme fp4_scheme(Arena *arena, const Value *scales, const Value *factor, int64_t block)
{
    const Tensor *tensor = constant_of(scales);
    double number;
    bool is_mx = block == FP4_BLOCK && tensor && tensor->size && dtype_bits(tensor->dtype) == 8 &&
                 scalar_of(factor, &number) && is_power_of_two(number);
    if (is_mx) {
        Box sample = tensor_box(tensor);
        int64_t room = SAMPLE_BYTES;
        for (int axis = sample.rank - 1; axis >= 0; room /= sample.extent[axis--])
            sample.extent[axis] = MIN(sample.extent[axis], room);
        size_t size = box_make_dense(&sample);
        uint8_t *codes = NEW(arena, uint8_t, size);
        is_mx = tensor_read(tensor, &sample, codes, &(Error){.message = ""});
        for (size_t i = 0; is_mx && i < size; i++)
            is_mx = is_e4m3_power_of_two(codes[i]);
    }
    return is_mx ? (Scheme){.format = "mxfp4", .block = format_named("mxfp4")->block}
                 : (Scheme){.format = "nvfp4", .block = block};
}

static Scheme fp8_scheme(int64_t block)
{
    return (Scheme){.format = block == format_named("mxfp8")->block ? "mxfp8" : "fp8",
                    .block = block};
}

/* As lowering spells it: MatMul(x, Transpose(Slice(Cast(DequantizeLinear(codes, scales))))). */
static Scheme dequantized_scheme(Arena *arena, Value *weight)
{
    weight = unprepared(weight);
    weight = made_by(weight, OP_Slice) ? unprepared(input(weight->producer, 0)) : weight;
    const Node *node = made_by(weight, OP_DequantizeLinear);
    const Tensor *codes = node ? input(node, 0)->tensor : NULL;
    if (!codes)
        return (Scheme){0};
    int64_t block = attr_int(node, "block_size", 0);
    const Node *matmul = made_by(input(node, 1), OP_Mul);
    switch (codes->dtype) {
    case U4:
    case I4: return (Scheme){.format = "int4", .block = block};
    case U8:
    case I8: return (Scheme){.format = "int8", .block = block};
    case F8E4M3: return fp8_scheme(block);
    case F4E2M1:
        return matmul ? fp4_scheme(arena, unprepared(input(matmul, 0)), input(matmul, 1), block)
                      : (Scheme){.format = "fp4", .block = block};
    default: return (Scheme){.format = dtype_name(codes->dtype), .block = block};
    }
}

static Scheme scheme_of(const Quantizer *quantizer, const Node *node)
{
    Arena *arena = quantizer->rw->arena;
    int64_t block = attr_int(node, "block_size", 0);
    switch (node->op) {
    case OP_MatMulNBits:
        return (Scheme){.format = arena_printf(arena, "int%" PRId64, attr_int(node, "bits", 4)),
                        .block = block};
    case OP_MatMulFp4:
        return fp4_scheme(arena, input(node, 2), input(node, FP4_FACTOR),
                          block ? block : FP4_BLOCK);
    case OP_MatMulFp8: return fp8_scheme(block ? block : FP8_DEFAULT_BLOCK);
    case OP_QuantizedMatMul: /* it stores any larger block as blocks of a panel */
        return (Scheme){.format = attr_string(node, "format", "an unknown format"),
                        .block = block == PANEL ? MAX(quantizer->block, PANEL) : block};
    case OP_MatMulInteger: return (Scheme){.format = input(node, 1)->tensor ? "int8" : NULL};
    default: return input(node, 1) ? dequantized_scheme(arena, input(node, 1)) : (Scheme){0};
    }
}

bool note_quantized_matmul(Quantizer *quantizer)
{
    Rewriter *rw = quantizer->rw;
    Scheme scheme = scheme_of(quantizer, rw->root);
    if (!scheme.format)
        return false;
    const char *wanted = rw->settings->format->name;
    if (equals(scheme.format, wanted) && scheme.block == quantizer->block) {
        already_done(rw);
        return true;
    }
    const Value *weight = input(rw->root, 1);
    const char *is = scheme.block ? arena_printf(rw->arena, "%s in blocks of %" PRId64,
                                                 scheme.format, scheme.block)
                                  : arena_printf(rw->arena, "%s without blocks", scheme.format);
    if (stays_float(rw->exclusions, weight)) {
        add_remark(rw, "'%s' stays %s: --quantize-exclude names it", weight->name, is);
        return true;
    }
    quantizer->has_other_format = true;
    decline(rw, "'%s' is already %s", weight->name, is);
    add_warning(rw->ledger,
                "weights that are already %s do not become %s in blocks of %" PRId64
                "; start from the model in float",
                printable(rw->arena, is), wanted, quantizer->block);
    return true;
}
