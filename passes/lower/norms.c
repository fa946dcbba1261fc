/* Lowers skip-norms to an Add and a norm, and norms to arithmetic. */
#include "passes/lower/lowerings.h"

#include "engine/opset.h"
#include "passes/lower/layout.h"

Value *emit_rms_norm(Rewriter *rw, Value *x, Value *scale, float epsilon)
{
    return emit(rw, rms_norm_op(rw), IN(x, scale), ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)));
}

/* SkipNorm(x, skip, gamma, [beta,] bias)  =>  norm(x + skip + bias, gamma[, beta]) */
const char *lower_skip_norm(Rewriter *rw)
{
    enum { MEAN_OUTPUT = 1, INV_STD_OUTPUT };
    Node *node = rw->root;
    if (is_used(output(node, MEAN_OUTPUT)) || is_used(output(node, INV_STD_OUTPUT)))
        return "its mean or inverse deviation output is used";
    bool is_layer_norm = node->op == OP_SkipLayerNormalization;
    Value *x = input(node, 0), *skip = input(node, 1), *gamma = input(node, 2);
    Value *beta = is_layer_norm ? input(node, 3) : NULL;
    Value *bias = input(node, is_layer_norm ? 4 : 3);
    float epsilon = attr_float(node, "epsilon", 1e-12F);

    Value *sum = APPLY(Add, x, skip);
    if (bias)
        sum = APPLY(Add, sum, bias);
    Value *y = is_layer_norm ? emit(rw, OP_LayerNormalization, IN(sum, gamma, beta),
                                    ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)))
                             : emit_rms_norm(rw, sum, gamma, epsilon);
    if (is_used(output(node, SKIP_NORM_SUM)))
        replace(output(node, SKIP_NORM_SUM), sum);
    replace(output(node, 0), y);
    return NULL;
}

/* The norm of the sum of a word's, a position's and a segment's embedding. Its second result counts
 * the real tokens of each row. */
const char *lower_embed_layer_norm(Rewriter *rw)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    enum { NORMED, LENGTHS, SUM, RESULTS };
    Node *node = rw->root;
    Value *ids = input(node, IDS), *positions = input(node, POSITION_IDS),
          *mask = input(node, MASK);
    if (!input(node, WORDS) || !input(node, POSITIONS) || !input(node, GAMMA) ||
        (input(node, SEGMENTS) && !input(node, SEGMENT_IDS)))
        return "it lacks an input that it needs";
    if (!positions)
        positions = emit_range(rw, emit_size_of(rw, ids, 1));
    Value *results[RESULTS] = {[SUM] = APPLY(Add, APPLY(Gather, input(node, WORDS), ids),
                                             APPLY(Gather, input(node, POSITIONS), positions))};
    if (input(node, SEGMENTS))
        results[SUM] = APPLY(Add, results[SUM],
                             APPLY(Gather, input(node, SEGMENTS), input(node, SEGMENT_IDS)));
    results[NORMED] =
        emit(rw, OP_LayerNormalization, IN(results[SUM], input(node, GAMMA), input(node, BETA)),
             ATTRS(INT(axis, -1), FLOAT(epsilon, attr_float(node, "epsilon", 1e-12F))));
    Value *ones = mask ? emit_cast(rw, APPLY(Equal, mask, emit_scalar(rw, I32, 1)), I32)
                       : APPLY(Sub, ids, ids);
    results[LENGTHS] = emit_on_axes(rw, OP_ReduceSum, ones, INTS(1), ATTRS(INT(keepdims, 0)));
    replace_results(node, results, RESULTS);
    return NULL;
}

/* d / sqrt(mean(d^2) + epsilon) * scale + bias, where d is x - mean(x) for a layer norm and x for
 * an RMS norm. As in the operators, the statistics are at least f32. */
const char *lower_norm(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = input(node, 0), *scale = input(node, 1), *bias = input(node, 2);
    bool is_layer_norm = node->op == OP_LayerNormalization;
    Value *result = output(node, 0);
    Value *mean_output = is_layer_norm ? output(node, 1) : NULL;
    Value *inv_std_output = output(node, is_layer_norm ? 2 : 1);
    float epsilon = attr_float(node, "epsilon", 1e-5F);
    int64_t first_axis = attr_int(node, "axis", -1);
    if (first_axis >= 0 && x->type.rank != UNKNOWN_RANK)
        first_axis -= x->type.rank;
    if (first_axis >= 0 || first_axis < -MAX_RANK)
        return "the rank of its input is not known";

    /* The target may have the standard's operator, though it lacks ONNX Runtime's. */
    if (node->op == OP_SimplifiedLayerNormalization && opset_of(rw) >= OPSET_WITH_RMS_NORM &&
        first_axis == -1 && !is_used(inv_std_output)) {
        replace(result, emit_rms_norm(rw, x, scale, epsilon));
        return NULL;
    }

    Int64s axes = {0};
    for (int64_t axis = first_axis; axis < 0; axis++)
        PUSH(rw->arena, &axes, axis);
    Dtype stash_type = x->type.dtype == F64 ? F64 : F32;
    Value *d = emit_cast(rw, x, stash_type), *mean = NULL;
    if (is_layer_norm) {
        mean = emit_on_axes(rw, OP_ReduceMean, d, axes, NO_ATTRS);
        d = APPLY(Sub, d, mean);
    }
    Value *variance = emit_on_axes(rw, OP_ReduceMean, APPLY(Mul, d, d), axes, NO_ATTRS);
    Value *root = APPLY(Sqrt, APPLY(Add, variance, emit_scalar(rw, stash_type, epsilon)));
    Value *y = APPLY(Mul, emit_cast(rw, APPLY(Div, d, root), result->type.dtype), scale);
    if (bias)
        y = APPLY(Add, y, bias);
    if (mean_output && is_used(mean_output))
        replace(mean_output, emit_cast(rw, mean, mean_output->type.dtype));
    if (is_used(inv_std_output))
        replace(inv_std_output, emit_cast(rw, APPLY(Reciprocal, root), inv_std_output->type.dtype));
    replace(result, y);
    return NULL;
}
