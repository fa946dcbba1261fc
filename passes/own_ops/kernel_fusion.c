/* kernel-fusion: what stands between two of our MatMuls moves into their kernels. A decoder layer
 * then takes five kernels, each of which loads its weights while the one before it finishes.
 * unfuse.c is the way back. */
#include "passes/passes.h"

#include "abi/decode_attention.h"
#include "base/text.h"
#include "engine/build.h"
#include "shapes/infer.h"

/* Whether only `reader` needs a value, once, and in the graph that makes it. */
static bool is_only_for(const Value *value, const Node *reader)
{
    return value->uses && !value->uses->next && value->uses->node == reader &&
           value->graph == reader->graph;
}

static bool is_product(const Rewriter *rw, const Node *node)
{
    return node && (node->op == OP_QuantizedMatMul || node->op == OP_FusedQuantizedMatMul) &&
           target_can(&rw->settings->target, CAN_SPLIT_K, input(node, FUSED_X)->type.dtype);
}

/* The same product with one more operand, before rw->root. It keeps its name. */
static Node *emit_extended(Rewriter *rw, const Node *product, int index, Value *operand)
{
    Value *inputs[FUSED_INPUTS];
    for (int i = 0; i < FUSED_INPUTS; i++)
        inputs[i] = i == index ? operand : input(product, i);
    Node *fused = emit_node(rw, OP_FusedQuantizedMatMul,
                            (Values){.at = inputs, .count = FUSED_INPUTS}, product->attrs, 1);
    take_identity(fused, product);
    return fused;
}

/* ---- The gate ---- */

/* The x of silu(x), if nothing else reads that or any step on the way; else NULL. */
static Value *silu_operand(const Value *result)
{
    const Node *node = result->producer;
    if (node && (node->op == OP_QuickGelu || node->op == OP_Swish)) {
        bool is_silu = attr_float(node, "alpha", node->op == OP_Swish ? 1 : 0) == 1;
        return is_silu && is_only_for(input(node, 0), node) ? input(node, 0) : NULL;
    }
    for (int side = 0; made_by(result, OP_Mul) && side < 2; side++) {
        Value *x = input(node, side), *factor = input(node, 1 - side);
        if (made_by(factor, OP_Sigmoid) && input(factor->producer, 0) == x &&
            is_only_for(factor, node) && x->uses->next && !x->uses->next->next)
            return x;
    }
    return NULL;
}

static bool are_stored_alike(const Node *a, const Node *b)
{
    const char *const numbers[] = {"layout",     "K",          "N",
                                   "block_size", "scale_type", "accuracy_level"};
    for (size_t i = 0; i < COUNT(numbers); i++)
        if (attr_int(a, numbers[i], 0) != attr_int(b, numbers[i], 0))
            return false;
    return equals(attr_string(a, "format", ""), attr_string(b, "format", ""));
}

/* silu(x @ gate) * (x @ up)  =>  FusedQuantizedMatMul(x, up, gate) */
static bool fuse_gate(Rewriter *rw)
{
    const Node *mul = rw->root;
    for (int side = 0; mul->op == OP_Mul && side < 2; side++) {
        const Node *up = made_by(input(mul, side), OP_QuantizedMatMul);
        const Value *activated = input(mul, 1 - side);
        if (!is_product(rw, up) || !is_only_for(input(mul, side), mul) ||
            !is_only_for(activated, mul))
            continue;
        const Node *gate = made_by(silu_operand(activated), OP_QuantizedMatMul);
        if (!gate || input(gate, FUSED_X) != input(up, FUSED_X))
            continue;
        if (input(gate, FUSED_BIAS) || !are_stored_alike(gate, up))
            return decline(rw, "the gate has a bias, or another format than the up projection");
        Node *fused = emit_extended(rw, up, FUSED_GATE_WEIGHT, input(gate, FUSED_WEIGHT));
        if (find_attr(gate, "factor", ATTR_FLOAT))
            set_attr(fused, (Attr)FLOAT(gate_factor, attr_float(gate, "factor", 1)));
        return replace(output(mul, 0), output(fused, 0));
    }
    return false;
}

/* ---- The norm ---- */

/* A skip-norm of the input model may rely on a sum that no one reads being in f32. One that this
 * run made had an Add before. */
static bool may_round_sum(const Node *skip_norm)
{
    return input(skip_norm, 0)->type.dtype != F16 || is_used(output(skip_norm, SKIP_NORM_SUM)) ||
           !skip_norm->origin;
}

static bool is_plain_rms_norm(const Node *norm, const Value *gain)
{
    const Value *x = input(norm, 0);
    bool is_skip_norm = norm->op == OP_SkipSimplifiedLayerNormalization;
    bool is_over_rows =
        is_skip_norm ? !input(norm, 3) && same_shape(x, input(norm, 1)) && may_round_sum(norm)
                     : x->type.rank >= 1 && attr_int(norm, "stash_type", F32) == F32 &&
                           axis_of((Call){.node = norm}, -1) == x->type.rank - 1;
    return is_over_rows && !is_used(output(norm, 1)) && !is_used(output(norm, 2)) &&
           constant_of(gain) && gain->type.rank == 1 && gain->type.dtype == x->type.dtype &&
           dim_equal(last_dim(gain), last_dim(x));
}

/* What the norm normalizes. A skip-norm's sum becomes an Add again, which the product before it may
 * then take. */
static Value *emit_norm_input(Rewriter *rw, Node *norm)
{
    if (norm->op != OP_SkipSimplifiedLayerNormalization)
        return input(norm, 0);
    Node *root = rw->root;
    rw->root = norm;
    Value *sum = output(emit_node(rw, OP_Add, IN(input(norm, 0), input(norm, 1)), NO_ATTRS, 1), 0);
    rw->root = root;
    if (output(norm, SKIP_NORM_SUM))
        replace(output(norm, SKIP_NORM_SUM), sum);
    return sum;
}

/* rms_norm(x, gain) @ weight  =>  FusedQuantizedMatMul(x, weight, gain) */
static bool fuse_norm(Rewriter *rw)
{
    const Node *product = rw->root;
    if (!is_product(rw, product) || input(product, FUSED_GAIN))
        return false;
    const Value *normalized = input(product, FUSED_X);
    Node *norm = normalized->producer;
    bool is_skip_norm = made_by(normalized, OP_SkipSimplifiedLayerNormalization) != NULL;
    if (!is_skip_norm && !made_by(normalized, OP_RMSNormalization) &&
        !made_by(normalized, OP_SimplifiedLayerNormalization))
        return false;
    Value *gain = input(norm, is_skip_norm ? 2 : 1);
    if (normalized != output(norm, 0) || !is_only_for(normalized, product) ||
        !is_plain_rms_norm(norm, gain))
        return false;
    Value *x = emit_norm_input(rw, norm);
    Node *fused = emit_extended(rw, product, FUSED_GAIN, gain);
    set_input(fused, FUSED_X, x);
    set_attr(fused,
             (Attr)FLOAT(epsilon, attr_float(norm, "epsilon", is_skip_norm ? 1e-12F : 1e-5F)));
    return replace(output(product, 0), output(fused, 0));
}

/* ---- The residual ---- */

/* residual + x @ weight  =>  FusedQuantizedMatMul(x, weight, residual) */
static bool fuse_residual(Rewriter *rw)
{
    const Node *add = rw->root;
    for (int side = 1; add->op == OP_Add && side >= 0; side--) {
        Value *y = input(add, side), *residual = input(add, 1 - side);
        if (is_product(rw, y->producer) && !input(y->producer, FUSED_RESIDUAL) &&
            is_only_for(y, add) && same_shape(y, residual))
            return replace(output(add, 0),
                           output(emit_extended(rw, y->producer, FUSED_RESIDUAL, residual), 0));
    }
    return false;
}

/* In this order, since gate and up share their norm, and a skip-norm hides its Add. */
bool fuse_matmul_kernels(Rewriter *rw)
{
    apply_rule(rw, fuse_gate);
    apply_rule(rw, fuse_norm);
    apply_rule(rw, fuse_residual);
    return true;
}

/* ---- Attention ---- */

static bool has_only_known_attributes(const Node *gqa)
{
    EACH (attr, gqa->attrs)
        if (!op_knows_attr(OP_DecodeAttention, attr->name))
            return false;
    return true;
}

/* GroupQueryAttention  =>  DecodeAttention, behind one of our MatMuls */
static bool fuse_attention(Rewriter *rw)
{
    const Node *gqa = rw->root;
    const Target *target = &rw->settings->target;
    if (gqa->op != OP_GroupQueryAttention || !is_product(rw, input(gqa, GQA_QUERY)->producer))
        return false;
    GqaForm form = gqa_form(gqa);
    if (!target_can(target, CAN_DECODE_ATTENTION, form.dtype) || form.cache_grows ||
        !target_has_all(target, gqa_needs(form)) || !input(gqa, GQA_PAST_KEY) ||
        !input(gqa, GQA_PAST_VALUE) || !output(gqa, GQA_PRESENT_KEY) ||
        !output(gqa, GQA_PRESENT_VALUE))
        return false;
    if (!form.is_packed || !has_decode_kernel(form.head_size) || form.has_fp8_cache ||
        gqa->input_count > GQA_SIN_CACHE + 1 || gqa->output_count != GQA_OUTPUTS ||
        !has_only_known_attributes(gqa))
        return decline(rw, "our attention kernel takes packed QKV with heads of 64 or 128, and no "
                           "Q and K norms, sinks, bias, position ids or fp8 cache");
    change_op(rw->root, OP_DecodeAttention);
    return true;
}

bool fuse_attention_kernels(Rewriter *rw)
{
    apply_rule(rw, fuse_attention);
    return true;
}
