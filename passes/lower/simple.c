/* Lowerings of norms, activations, quantizers and FusedMatMul. */
#include "passes/lower/lowerings.h"

#include "base/text.h"

#include <math.h>

Value *emit_rms_norm(Rewriter *rw, Value *x, Value *scale, float epsilon)
{
    return emit(rw, opset_of(rw) < 23 ? OP_SimplifiedLayerNormalization : OP_RMSNormalization,
                IN(x, scale), ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)));
}

const char *lower_skip_norm(Rewriter *rw)
{
    Node *node = rw->root;
    if (is_used(output(node, 1)) || is_used(output(node, 2)))
        return "its statistics are read";
    bool centres = node->op == OP_SkipLayerNormalization;
    float epsilon = attr_float(node, "epsilon", 1e-12F);
    Value *sum = APPLY(Add, input(node, 0), input(node, 1)), *bias = input(node, centres ? 4 : 3);
    sum = bias ? APPLY(Add, sum, bias) : sum;
    Value *y = centres ? emit(rw, OP_LayerNormalization, IN(sum, input(node, 2), input(node, 3)),
                              ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)))
                       : emit_rms_norm(rw, sum, input(node, 2), epsilon);
    if (is_used(output(node, SKIP_NORM_SUM)))
        replace(output(node, SKIP_NORM_SUM), sum);
    replace(output(node, 0), y);
    return NULL;
}

const char *lower_norm(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = input(node, 0), *result = output(node, 0);
    float epsilon = attr_float(node, "epsilon", 1e-5F);
    bool centres = node->op == OP_LayerNormalization;
    int64_t axis = attr_int(node, "axis", -1);
    axis -= axis >= 0 ? MAX(x->type.rank, 0) : 0;
    if (axis >= 0 || axis < -MAX_RANK)
        return "the rank of its input is not known";
    Value *mean_output = centres ? output(node, 1) : NULL, *inverse = output(node, centres ? 2 : 1);
    if (node->op == OP_SimplifiedLayerNormalization && opset_of(rw) >= 23 && axis == -1 &&
        !is_used(inverse)) {
        replace(result, emit_rms_norm(rw, x, input(node, 1), epsilon));
        return NULL;
    }
    Int64s axes = {0};
    for (; axis < 0; axis++)
        PUSH(rw->arena, &axes, axis);
    Dtype wide = x->type.dtype == F64 ? F64 : F32;
    x = emit_cast(rw, x, wide);
    Value *mean = centres ? emit_on_axes(rw, OP_ReduceMean, x, axes, NO_ATTRS) : NULL;
    x = centres ? APPLY(Sub, x, mean) : x;
    Value *variance = emit_on_axes(rw, OP_ReduceMean, APPLY(Mul, x, x), axes, NO_ATTRS);
    Value *root = APPLY(Sqrt, APPLY(Add, variance, emit_scalar(rw, wide, epsilon)));
    Value *y = APPLY(Mul, emit_cast(rw, APPLY(Div, x, root), result->type.dtype), input(node, 1));
    y = input(node, 2) ? APPLY(Add, y, input(node, 2)) : y;
    if (mean_output && is_used(mean_output))
        replace(mean_output, emit_cast(rw, mean, mean_output->type.dtype));
    if (is_used(inverse))
        replace(inverse, emit_cast(rw, APPLY(Reciprocal, root), inverse->type.dtype));
    replace(result, y);
    return NULL;
}

const char *lower_activation(Rewriter *rw)
{
    Node *node = rw->root;
    Value *x = input(node, 1) ? APPLY(Add, input(node, 0), input(node, 1)) : input(node, 0), *gate;
    if (node->op == OP_QuickGelu) {
        replace(
            output(node, 0),
            APPLY(Mul, x, APPLY(Sigmoid, emit_times(rw, x, attr_float(node, "alpha", 1.702F)))));
        return NULL;
    }
    bool uses_tanh =
        node->op == OP_FastGelu || equals(attr_string(node, "approximate", "none"), "tanh");
    if (opset_of(rw) >= 20 && node->op != OP_Gelu &&
        target_can(&rw->settings->target, CAN_GELU, x->type.dtype)) {
        replace(output(node, 0),
                emit(rw, OP_Gelu, IN(x), ATTRS(TEXT(approximate, uses_tanh ? "tanh" : "none"))));
        return NULL;
    }
    if (uses_tanh) {
        Value *cube = APPLY(Mul, x, APPLY(Mul, x, x));
        gate = APPLY(Tanh,
                     emit_times(rw, APPLY(Add, x, emit_times(rw, cube, 0.044715)), sqrt(2 / M_PI)));
    } else {
        gate = APPLY(Erf, emit_times(rw, x, M_SQRT1_2));
    }
    gate = APPLY(Add, gate, emit_scalar(rw, x->type.dtype, 1));
    replace(output(node, 0), APPLY(Mul, emit_times(rw, x, 0.5), gate));
    return NULL;
}

const char *lower_fused_matmul(Rewriter *rw)
{
    Node *node = rw->root;
    Value *operands[] = {input(node, 0), input(node, 1)};
    const bool transposed[] = {attr_int(node, "transA", 0), attr_int(node, "transB", 0)};
    if (attr_int(node, "transBatchA", 0) || attr_int(node, "transBatchB", 0))
        return "it transposes batch axes";
    for (int i = 0; i < 2; i++)
        if (!operands[i] || (transposed[i] && operands[i]->type.rank == UNKNOWN_RANK))
            return "the rank of an operand is not known";
    for (int i = 0; i < 2; i++) {
        int rank = operands[i]->type.rank;
        int64_t perm[MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
        if (!transposed[i] || rank < 2)
            continue;
        perm[rank - 2]++;
        perm[rank - 1]--;
        operands[i] = emit_transpose(rw, operands[i], (Int64s){.at = perm, .count = (size_t)rank});
    }
    replace(output(node, 0),
            emit_times(rw, APPLY(MatMul, operands[0], operands[1]), attr_float(node, "alpha", 1)));
    return NULL;
}

/* The standard operators took over their types in opset 21. Without `axis` these work per tensor.
 */
const char *lower_quantizer(Rewriter *rw)
{
    Node *node = rw->root;
    Error why;
    if (!node->schema || !has_form(node->schema, node, &why) ||
        node->attrs.count > (find_attr(node, "axis", ATTR_INT) ? 1U : 0U))
        return "it has an attribute or an input that is not known";
    Op op = equals(node->type, "QuantizeLinear") ? OP_QuantizeLinear : OP_DequantizeLinear;
    if (op == OP_QuantizeLinear && output(node, 0)->type.dtype == I32)
        return "the standard does not quantize to int32";
    Values operands = IN(input(node, 0), input(node, 1), input(node, 2));
    replace(output(node, 0), output(emit_node(rw, op, operands, node->attrs, 1), 0));
    return NULL;
}
