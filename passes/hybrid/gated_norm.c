/* The gated-norm pass: rms_norm(x) * silu(gate), as after a delta net, becomes GatedRMSNorm. */
#include "passes/passes.h"

#include "engine/build.h"
#include "shapes/infer.h"

static bool is_plain_rms_norm(const Node *node)
{
    return node &&
           (node->op == OP_RMSNormalization || node->op == OP_SimplifiedLayerNormalization) &&
           !is_used(output(node, 1)) && input(node, 1)->type.rank == 1 &&
           input(node, 0)->type.dtype == input(node, 1)->type.dtype &&
           axis_of((Call){.node = node}, -1) == input(node, 0)->type.rank - 1 &&
           dim_equal(last_dim(input(node, 0)), last_dim(input(node, 1)));
}

static bool fuse_gated_norm(Rewriter *rw)
{
    const Node *mul = rw->root;
    if (mul->op == OP_GatedRMSNorm)
        return already_done(rw);
    for (int side = 0; mul->op == OP_Mul && side < 2; side++) {
        const Value *normed = input(mul, side), *factor = input(mul, 1 - side);
        const Node *norm = normed->producer;
        if (!is_plain_rms_norm(norm) || !is_silu(factor->producer) || !sole_reader(normed) ||
            !sole_reader(factor))
            continue;
        if (!same_shape(normed, factor))
            return decline(rw, "the gate is not known to have the shape of the norm's result");
        if (!gains_from(rw, CAN_GATED_NORM, normed->type.dtype))
            return false;
        return replace(output(mul, 0),
                       emit(rw, OP_GatedRMSNorm,
                            IN(input(norm, 0), input(norm, 1), input(factor->producer, 0)),
                            ATTRS(FLOAT(epsilon, attr_float(norm, "epsilon", 1e-5F)))));
    }
    return false;
}

bool fuse_gated_norms(Rewriter *rw)
{
    apply_rule(rw, fuse_gated_norm);
    return true;
}
