/* The rms-norm and layer-norm passes. A layer norm is an RMS norm of x - mean(x). */
#include "passes/passes.h"

#include "engine/build.h"
#include "engine/opset.h"
#include "engine/pattern.h"
#include "shapes/infer.h"

/* x / sqrt(mean + epsilon) */
#define OVER_ROOT(x, variance, root)                                                               \
    EITHER(OP(Div, x, root),                                                                       \
           OP(Mul, x,                                                                              \
              EITHER(OP(Reciprocal, root), OP(Div, EQ(1), root), OP(Pow, variance, EQ(-0.5)))))
#define SQUARE(x) EITHER(OP(Pow, x, EQ(2)), OP(Mul, x, x))

enum { WIDEST_WITHOUT_SCALE = 1 << 20 };

static bool averages_last_axis(Rewriter *rw, const Node *mean)
{
    Ints axes;
    bool is_last =
        int_list_of((Call){.node = mean}, "axes", 1, &axes) && axes.count == 1 &&
        (axes.at[0] == -1 || (axes.at[0] >= 0 && axes.at[0] == input(mean, 0)->type.rank - 1));
    return (is_last && attr_int(mean, "keepdims", 1)) ||
           decline(rw, "ReduceMean '%s' does not average over the last axis with keepdims=1",
                   node_label(mean));
}

static bool spans_last_axis(const Value *vector, const Value *x)
{
    return vector->type.rank == 1 && dim_equal(last_dim(vector), last_dim(x));
}

/* Whether a normalized value goes on to a Cast or to its scale, where the norm ends instead. */
static bool goes_on(const Value *unit)
{
    const Node *reader = sole_reader(unit);
    if (reader && reader->op == OP_Mul)
        return spans_last_axis(input(reader, input(reader, 0) == unit ? 1 : 0), unit);
    return reader && reader->op == OP_Cast && !made_by(unit, OP_Cast);
}

/* Matches `unit` times a scale; or `unit` alone, and then sets no scale. */
static bool match_norm(Rewriter *rw, Pat *unit, Value **scale, bool (*matches)(Rewriter *, Pat *))
{
    Pat *factor = ANY();
    if (match_exactly(rw, MAYBE(Cast, unit)))
        return !goes_on(output(rw->root, 0)) && dim_is_number(last_dim(unit->value)) &&
               last_dim(unit->value).constant > 0 &&
               last_dim(unit->value).constant <= WIDEST_WITHOUT_SCALE;
    bool has_scale = matches(rw, OP(Mul, MAYBE(Cast, unit), factor));
    *scale = factor->value;
    return has_scale;
}

/* The operators keep their statistics in f32. So where x was only widened for that, and the result
 * returns to its type, the casts go too. */
static bool emit_norm(Rewriter *rw, Op op, Value *x, Value *scale, double epsilon)
{
    const Node *cast = made_by(x, OP_Cast);
    Dtype result = output(rw->root, 0)->type.dtype;
    if (scale && !spans_last_axis(scale, x))
        return decline(rw, "the scale '%s' is not known to be a vector over the last axis",
                       scale->name);
    if (!keeps_precision(x->type.dtype, result))
        return decline(rw, "the norm is computed in %s, but its result is %s",
                       dtype_name(x->type.dtype), dtype_name(result));
    if (x->type.dtype == F64)
        return decline(rw, "the norm is computed in f64, and the fused operator would use f32");
    if (cast && x->type.dtype == F32 && input(cast, 0)->type.dtype == result)
        x = input(cast, 0);

    Dtype dtype = x->type.dtype;
    if (!gains_from(rw, op == OP_RMSNormalization ? CAN_RMS_NORM : CAN_LAYER_NORM, dtype))
        return false;
    if (op == OP_RMSNormalization)
        op = rms_norm_op(rw);
    /* Outside a transformer, that is not worth an operator that only ONNX Runtime knows. */
    if (!scale && op == OP_SimplifiedLayerNormalization && !rw->model->interface.tokens)
        return decline(rw, "the norm has no scale, and the model has no attention");
    if (!supports_all(rw, norm_needs(op, x)))
        return false;
    scale = scale ? emit_cast(rw, scale, dtype) : emit_filled(rw, dtype, last_dim(x).constant, 1);
    Value *norm = emit(rw, op, IN(x, scale), ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)));
    return replace(output(rw->root, 0), emit_cast(rw, norm, result));
}

/* x / sqrt(mean(x^2) + epsilon) * scale  =>  RMSNormalization(x, scale) */
static bool fuse_rms_norm(Rewriter *rw)
{
    if (rw->root->op == OP_RMSNormalization || rw->root->op == OP_SimplifiedLayerNormalization ||
        rw->root->op == OP_SkipSimplifiedLayerNormalization)
        return already_done(rw);
    Value *scale = NULL;
    Pat *x = VARYING(), *epsilon = SCALAR();
    Pat *mean = OP(ReduceMean, SQUARE(x));
    Pat *variance = EITHER(OP(Add, mean, epsilon), mean), *root = OP(Sqrt, variance);
    Pat *unit = OVER_ROOT(x, variance, root);
    return match_norm(rw, unit, &scale, match) && averages_last_axis(rw, mean->node) &&
           emit_norm(rw, OP_RMSNormalization, x->value, scale,
                     epsilon->value ? epsilon->number : 0);
}

/* Some kernels take the variance as mean(x^2) - mean(x)^2, which is NaN where the mean is far
 * larger than the spread. Those get x already centred, as the graph had it. */
static Value *norm_input(Rewriter *rw, Value *x, Value *centred)
{
    return rely_on(rw, CAN_NORM_LARGE_MEAN, output(rw->root, 0)->type.dtype) ? x : centred;
}

/* d / sqrt(mean(d^2) + epsilon) * scale, with d = x - mean(x)  =>  LayerNormalization(x, scale) */
static bool fuse_decomposed_layer_norm(Rewriter *rw)
{
    Value *scale = NULL;
    Pat *x = VARYING(), *epsilon = SCALAR();
    Pat *centre = OP(ReduceMean, x), *d = OP(Sub, x, centre);
    Pat *mean = OP(ReduceMean, SQUARE(d));
    Pat *variance = OP(Add, mean, epsilon), *root = OP(Sqrt, variance);
    Pat *unit = OVER_ROOT(d, variance, root);
    return match_norm(rw, unit, &scale, match_exactly) && averages_last_axis(rw, centre->node) &&
           averages_last_axis(rw, mean->node) &&
           emit_norm(rw, OP_LayerNormalization, norm_input(rw, x->value, d->value), scale,
                     epsilon->number);
}

/* Over the last axis alone, with f32 statistics that it does not give out. */
static bool is_plain_norm(const Node *norm)
{
    return norm->output_count == 1 && attr_int(norm, "stash_type", F32) == F32 &&
           input(norm, 0)->type.rank > 0 &&
           axis_of((Call){.node = norm}, -1) == input(norm, 0)->type.rank - 1;
}

/* RMSNormalization(x - mean(x), scale)  =>  LayerNormalization(x, scale) */
static bool fuse_centred_rms_norm(Rewriter *rw)
{
    Pat *x = VARYING(), *scale = ANY(), *centre = OP(ReduceMean, x), *d = OP(Sub, x, centre);
    return match(rw, EITHER(OP(RMSNormalization, d, scale),
                            OP(SimplifiedLayerNormalization, d, scale))) &&
           is_plain_norm(rw->root) && averages_last_axis(rw, centre->node) &&
           emit_norm(rw, OP_LayerNormalization, norm_input(rw, x->value, d->value), scale->value,
                     attr_float(rw->root, "epsilon", 1e-5F));
}

static bool fuse_layer_norm(Rewriter *rw)
{
    if (rw->root->op == OP_LayerNormalization || rw->root->op == OP_SkipLayerNormalization)
        return already_done(rw);
    return fuse_decomposed_layer_norm(rw) || fuse_centred_rms_norm(rw);
}

/* LayerNormalization(x, scale) + bias  =>  LayerNormalization(x, scale, bias) */
static bool absorb_bias(Rewriter *rw, const Value *normed, Value *bias)
{
    const Node *norm = made_by(normed, OP_LayerNormalization);
    if (!norm || input(norm, 2) || !is_plain_norm(norm) || sole_reader(normed) != rw->root ||
        !constant_of(bias) || !spans_last_axis(bias, input(norm, 0)))
        return false;
    return replace(output(rw->root, 0),
                   emit(rw, norm->op, IN(input(norm, 0), input(norm, 1), bias), norm->attrs));
}

/* This is no Rule, since it only completes norms that are counted already. */
static void absorb_biases(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            rw->root = node;
            if (node->op == OP_Add && !absorb_bias(rw, input(node, 0), input(node, 1)))
                absorb_bias(rw, input(node, 1), input(node, 0));
        }
    }
}

bool fuse_rms_norms(Rewriter *rw)
{
    apply_rule(rw, fuse_rms_norm);
    return true;
}

bool fuse_layer_norms(Rewriter *rw)
{
    apply_rule(rw, fuse_layer_norm);
    absorb_biases(rw);
    return true;
}
