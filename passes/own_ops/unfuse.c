/* Undoes kernel-fusion. Whatever analyses or rewrites a model does this first, and so need not know
 * the fused operators. */
#include "passes/passes.h"

#include "base/text.h"
#include "engine/build.h"
#include "engine/opset.h"
#include "shapes/infer.h"
#include "survey/interface.h"

/* As a skip-norm where x is a sum, which is how kernel-fusion found it. */
static Value *emit_norm(Rewriter *rw, Value *x, Value *gain, float epsilon)
{
    const Node *add = made_by(x, OP_Add);
    if (!add || add->graph != rw->root->graph || !same_shape(input(add, 0), input(add, 1)) ||
        (x->type.rank != 2 && x->type.rank != 3))
        return emit(rw,
                    opset_of(rw) >= OPSET_WITH_RMS_NORM ? OP_RMSNormalization
                                                        : OP_SimplifiedLayerNormalization,
                    IN(x, gain), ATTRS(INT(axis, -1), FLOAT(epsilon, epsilon)));
    Node *root = rw->root;
    rw->root = x->producer;
    Node *norm =
        emit_node(rw, OP_SkipSimplifiedLayerNormalization, IN(input(add, 0), input(add, 1), gain),
                  ATTRS(FLOAT(epsilon, epsilon)), 1U << 0 | 1U << SKIP_NORM_SUM);
    rw->root = root;
    replace(x, output(norm, SKIP_NORM_SUM));
    return output(norm, 0);
}

static Node *emit_product(Rewriter *rw, Value *x, Value *weight, Value *bias)
{
    Attrs attrs = {0};
    EACH (attr, rw->root->attrs)
        if (op_knows_attr(OP_QuantizedMatMul, attr->name))
            PUSH(rw->arena, &attrs, *attr);
    return emit_node(rw, OP_QuantizedMatMul, IN(x, weight, bias), attrs, 1);
}

/* Returns how many fusions it undoes. */
static size_t unfuse_matmul(Rewriter *rw)
{
    const Node *fused = rw->root;
    Value *x = input(fused, FUSED_X), *gain = input(fused, FUSED_GAIN);
    Value *gate_weight = input(fused, FUSED_GATE_WEIGHT), *residual = input(fused, FUSED_RESIDUAL);
    if (gain)
        x = emit_norm(rw, x, gain, attr_float(fused, "epsilon", 0));
    Node *product = emit_product(rw, x, input(fused, FUSED_WEIGHT), input(fused, FUSED_BIAS));
    take_identity(product, fused);
    Value *y = output(product, 0);
    if (gate_weight) {
        Node *gate = emit_product(rw, x, gate_weight, NULL);
        if (find_attr(fused, "gate_factor", ATTR_FLOAT))
            set_attr(gate, (Attr)FLOAT(factor, attr_float(fused, "gate_factor", 1)));
        y = APPLY(Mul, emit(rw, OP_QuickGelu, IN(output(gate, 0)), ATTRS(FLOAT(alpha, 1))), y);
    }
    /* The norm may have replaced the residual. */
    if (residual)
        y = APPLY(Add, input(fused, FUSED_RESIDUAL), y);
    replace(output(fused, 0), y);
    return (size_t)(gain != NULL) + (gate_weight != NULL) + (residual != NULL);
}

bool unfuse_kernels(Model *model, size_t *count, Error *err)
{
    Arena arena = {0};
    Rewriter rw = {.model = model, .arena = &arena, .err = err, .shared = {.arena = &arena}};
    bool is_changed = false;
    *count = 0;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            rw.root = node;
            is_changed |= node->op == OP_FusedQuantizedMatMul || node->op == OP_DecodeAttention;
            if (node->op == OP_FusedQuantizedMatMul) {
                *count += unfuse_matmul(&rw);
            } else if (node->op == OP_DecodeAttention) {
                change_op(node, OP_GroupQueryAttention);
                ++*count;
            }
        }
    }
    arena_free(&arena);
    if (!is_changed)
        return true;
    model->interface = (Interface){0};
    if (!restore_invariants(model, err))
        return false;
    find_interface(model);
    return true;
}
