/* split-k: ONNX Runtime's quantized products become our own, with the same values as panels. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/projection.h"
#include "quant/repack.h"

/* Set if --quantize made these codes. It knows more of them than their node says. */
static const Quantized *made_here(const Rewriter *rw, const Tensor *codes)
{
    return map_get(&rw->shared, &codes, sizeof(const Tensor *));
}

static bool read_integers(Rewriter *rw, Packed *weight)
{
    const Node *node = rw->root;
    int64_t bits = attr_int(node, "bits", 4);
    weight->bits = (int)bits;
    weight->format = format_named(arena_printf(rw->arena, "int%d", MAX(weight->bits, 3)));
    weight->outputs = attr_int(node, "N", 0);
    weight->inputs = attr_int(node, "K", 0);
    weight->block = attr_int(node, "block_size", 0);
    weight->dtype = weight->parts[SCALES]->dtype;
    if (input(node, NBITS_GROUPS))
        return decline(rw, "its inputs are assigned to blocks by g_idx");
    if (weight->parts[ZERO_POINTS] && weight->parts[ZERO_POINTS]->dtype != U8)
        return decline(rw, "its zero points are floats, which need not be whole numbers");
    if (attr_int(node, "weight_prepacked", 0))
        return decline(rw, "its weight is prepacked for another kernel");
    return (bits >= 2 && bits <= 8 && weight->format && weight->block >= STRIP &&
            weight->block <= LARGEST_SIZE && !(weight->block & (weight->block - 1))) ||
           decline(rw, "the kernels do not take its bits or its block size");
}

static bool read_floats(Rewriter *rw, Packed *weight)
{
    const Node *node = rw->root;
    const Tensor *codes = weight->parts[CODES];
    const Quantized *own = made_here(rw, codes);
    bool is_fp4 = node->op == OP_MatMulFp4;
    if (!is_fp4 && !own)
        return decline(rw, "its scales need not be powers of two, as mxfp8's are");
    double factor = 1;
    if (is_fp4 && (input(node, FP4_INPUT_SCALE) || codes->rank != 2 ||
                   attr_int(node, "block_size", FP4_BLOCK) != FP4_BLOCK ||
                   !scalar_of(input(node, FP4_FACTOR), &factor)))
        return decline(rw, "it is not weight-only nvfp4 in blocks of 16, with a constant factor");
    weight->format = own ? own->format : format_named("nvfp4");
    weight->bits = weight->format->bits;
    weight->outputs = codes->dims[0];
    weight->inputs = codes->dims[1] * 8 / weight->bits;
    weight->block = is_fp4 ? FP4_BLOCK : weight->format->block;
    weight->factor = (float)factor;
    weight->dtype = own ? own->dtype : input(node, 0)->type.dtype;
    return true;
}

static bool read_weight(Rewriter *rw, Packed *weight)
{
    const Node *node = rw->root;
    bool is_affine = node->op == OP_MatMulNBits;
    for (int part = 0; part < (is_affine ? 3 : 2); part++) {
        const Value *value = input(node, NBITS_CODES + part);
        if (value && !(weight->parts[part] = weight_of(value)))
            return decline(rw, "'%s' is computed, or the caller may override it", value->name);
    }
    return (is_affine ? read_integers(rw, weight) : read_floats(rw, weight)) &&
           supports(rw, CAN_SPLIT_K, weight->dtype) &&
           ((MIN(weight->outputs, weight->inputs) > 0 &&
             MAX(weight->outputs, weight->inputs) <= LARGEST_SIZE) ||
            decline(rw, "its sizes are not between 1 and 2^30"));
}

/* Products that read the same parts in the same way share their panels. */
static Value *emit_panels(Rewriter *rw, const Packed *weight)
{
    const Node *node = rw->root;
    Value *codes = input(node, NBITS_CODES);
    const Value *zeros = weight->parts[ZERO_POINTS] ? input(node, NBITS_ZERO_POINTS) : codes;
    const int64_t key[] = {codes->id,      input(node, NBITS_SCALES)->id,
                           zeros->id,      weight->outputs,
                           weight->inputs, weight->block,
                           weight->bits};
    Value *panels = map_get(&rw->shared, key, sizeof key);
    if (panels)
        return panels;
    const Tensor *tensor = tensor_panels(&rw->model->arena, weight);
    if (!tensor)
        return NULL;
    EACH_USE (use, codes)
        if (!use->node || !op_is(use->node->op, IS_MATMUL))
            add_remark(rw, "'%s' is also looked up, so its %s stay beside the panels", codes->name,
                       format_size(rw->arena, weight->parts[CODES]->size));
    if (weight->bits < weight->format->bits)
        add_warning(rw->ledger,
                    "split-k stores 2-bit weights in 3 bits, which makes them half as large again");
    const Quantized *own = made_here(rw, weight->parts[CODES]);
    const char *name = arena_printf(rw->arena, "%s_panels", own ? own->name : codes->name);
    return *map_slot(&rw->shared, key, sizeof key) = emit_weight_beside(codes, name, tensor);
}

static bool take_matmul(Rewriter *rw)
{
    Node *node = rw->root;
    Packed weight = {0};
    if (node->op == OP_QuantizedMatMul)
        return already_done(rw);
    if ((node->op != OP_MatMulNBits && node->op != OP_MatMulFp4 && node->op != OP_MatMulFp8) ||
        !read_weight(rw, &weight))
        return false;
    Value *panels = emit_panels(rw, &weight);
    if (!panels)
        return decline(rw, "its codes, scales and zero points do not fit its sizes");

    Projection projection = {.matmul = node, .result = output(node, 0), .outputs = weight.outputs};
    Value *bias = input(node, node->op == OP_MatMulFp8 ? FP8_BIAS : NBITS_BIAS);
    if (!bias && take_in_bias(&projection))
        bias = bias_value(&projection);
    Attrs attrs = ATTRS(INT(layout, WEIGHT_LAYOUT), INT(K, weight.inputs), INT(N, weight.outputs),
                        TEXT(format, weight.format->name), INT(block_size, panel_block(&weight)),
                        INT(scale_type, weight.dtype));
    if (node->op == OP_MatMulFp4)
        attrs.at[attrs.count - 1] = (Attr)FLOAT(factor, weight.factor);
    attrs.count -= node->op == OP_MatMulFp8;
    return replace(projection.result,
                   emit(rw, OP_QuantizedMatMul, IN(input(node, 0), panels, bias), attrs));
}

bool use_split_k(Rewriter *rw)
{
    EACH (quantized, rw->ledger->quantized)
        *map_slot(&rw->shared, &(*quantized)->family.members[CODES], sizeof(const Tensor *)) =
            (void *)*quantized;
    apply_rule(rw, take_matmul);
    warn_if_fruitless(rw, "the model has no quantized projection; add --quantize");
    return true;
}
