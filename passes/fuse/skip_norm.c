/* The skip-norm pass: the Add of a residual connection, and the norm that reads it, become one
 * SkipLayerNormalization or SkipSimplifiedLayerNormalization. */
#include "passes/passes.h"

#include "engine/build.h"
#include "shapes/infer.h"

static bool is_weight_over(const Value *vector, const Value *x)
{
    return constant_of(vector) && vector->type.rank == 1 && vector->type.dtype == x->type.dtype &&
           dim_equal(last_dim(vector), last_dim(x));
}

/* Some kernels give NaN where the mean is far larger than the deviation. A skip-norm with that
 * fault is made only where the plain norm has it too, or with --require. ONNX Runtime's own
 * optimizer always makes it. */
static bool keeps_large_means(Rewriter *rw, Dtype dtype)
{
    if (rely_on(rw, CAN_SKIP_NORM_LARGE_MEAN, dtype) || rw->is_required ||
        !target_can(&rw->settings->target, CAN_NORM_LARGE_MEAN, dtype))
        return true;
    return supports(rw, CAN_SKIP_NORM_LARGE_MEAN, dtype); /* declines, with the reason */
}

/* The bias that is all that stands between a float MatMul and `x`, or NULL. ONNX Runtime moves that
 * of a quantized MatMul into it. */
static Value *projection_bias(const Rewriter *rw, const Value *x, Value **product)
{
    const Node *add = made_by(x, OP_Add);
    for (int side = 0; add && !x->uses->next && !rw->settings->encoding.format && side < 2;
         side++) {
        *product = input(add, side);
        if (made_by(*product, OP_MatMul) && same_shape(*product, x) &&
            is_weight_over(input(add, 1 - side), x))
            return input(add, 1 - side);
    }
    return NULL;
}

/* sum = x + skip; norm(sum, scale)  =>  y, sum = SkipNorm(x, skip, scale) */
static bool fuse_skip_norm(Rewriter *rw)
{
    Node *norm = rw->root;
    if (!op_is(norm->op, NORMALIZES))
        return false;
    if (norm->op == OP_SkipLayerNormalization || norm->op == OP_SkipSimplifiedLayerNormalization)
        return already_done(rw);
    Value *sum = input(norm, 0), *scale = input(norm, 1), *bias = input(norm, 2);
    Node *add = made_by(sum, OP_Add);
    /* Adding a constant is a projection's bias, not a residual. */
    if (!add || add->graph != norm->graph || constant_of(input(add, 0)) ||
        constant_of(input(add, 1)))
        return false;
    Value *x = input(add, 0), *skip = input(add, 1);
    int rank = sum->type.rank;
    if (!same_shape(x, skip) || (rank != 2 && rank != 3))
        return decline(rw,
                       "the operands of Add '%s' are not known to have one shape, of rank 2 or 3",
                       node_label(add));
    if (axis_of((Call){.node = norm}, -1) != rank - 1 || !is_weight_over(scale, x) ||
        (bias && !is_weight_over(bias, x)))
        return decline(
            rw,
            "the norm is not over the last axis alone, with constant weights of the input's type");
    if (is_used(output(norm, 1)) || is_used(output(norm, 2)) ||
        attr_int(norm, "stash_type", F32) != F32)
        return decline(
            rw,
            "the norm's mean or inverse deviation output is used, or its stash_type is not f32");
    Dtype dtype = x->type.dtype;
    if (!gains_from(rw, CAN_SKIP_NORM, dtype) ||
        (norm->op == OP_LayerNormalization && !keeps_large_means(rw, dtype)))
        return false;

    bool sum_has_other_readers = sum->uses->next != NULL;
    unsigned outputs = 1U << 0;
    if (sum_has_other_readers)
        outputs |= 1U << SKIP_NORM_SUM;
    Op op = norm->op == OP_LayerNormalization ? OP_SkipLayerNormalization
                                              : OP_SkipSimplifiedLayerNormalization;
    Value *summands[] = {x, skip}, *product, *added = NULL;
    for (int i = 0; i < 2 && !added; i++) {
        added = projection_bias(rw, summands[i], &product);
        summands[i] = added ? product : summands[i];
    }
    Values inputs = op == OP_SkipLayerNormalization
                        ? IN(summands[0], summands[1], scale, bias, added)
                        : IN(summands[0], summands[1], scale, added);
    Node *fused = emit_node(rw, op, inputs,
                            ATTRS(FLOAT(epsilon, attr_float(norm, "epsilon", 1e-5F))), outputs);
    replace(output(norm, 0), output(fused, 0));
    if (sum_has_other_readers)
        replace(sum, output(fused, SKIP_NORM_SUM));
    return true;
}

bool fuse_skip_norms(Rewriter *rw)
{
    apply_rule(rw, fuse_skip_norm);
    return true;
}
