/* bf16x3-router: the f32 projection that picks experts, on the bf16 matrix units. */
#include "passes/passes.h"

#include "abi/panel.h"
#include "engine/build.h"
#include "eval/evaluate.h"
#include "model/projection.h"
#include "model/router.h"
#include "quant/router_terms.h"

enum { FARTHEST_CAST = 8 };

/* The type that `x` was cast up from, perhaps before being moved about; else NO_DTYPE. */
static Dtype narrow_type(const Value *x)
{
    for (int steps = 0; steps < FARTHEST_CAST && x->producer; steps++, x = input(x->producer, 0)) {
        const Node *node = x->producer;
        if (node->op == OP_Cast || node->op == OP_CastLike) {
            Dtype from = input(node, 0)->type.dtype;
            return from == F16 || from == BF16 ? from : NO_DTYPE;
        }
        if (!only_moves(node->op) || node->op == OP_Concat)
            break;
    }
    return NO_DTYPE;
}

/* Goes round the Cast where only reshapes follow it. Other moves may lack a kernel for the type. */
static Value *emit_narrow(Rewriter *rw, Value *x, Dtype dtype, int steps)
{
    const Node *node = x->producer;
    if (node && (node->op == OP_Cast || node->op == OP_CastLike) &&
        input(node, 0)->type.dtype == dtype)
        return input(node, 0);
    if (!node || !op_is(node->op, RESHAPES) || !steps)
        return emit_cast(rw, x, dtype);
    return emit(rw, node->op, IN(emit_narrow(rw, input(node, 0), dtype, steps - 1), input(node, 1)),
                node->attrs);
}

/* float(x) @ w^T + b, leading to a choice of experts  =>  RouterMatMul(x, terms of w, b) */
static bool take_router(Rewriter *rw)
{
    Node *node = rw->root;
    Projection router;
    if (node->op == OP_RouterMatMul)
        return already_done(rw);
    if (!op_is(node->op, IS_MATMUL) || !chooses_experts(output(node, 0), rw->arena, &(Nodes){0}))
        return false;
    if (!projection_at(node, &router) || !router.weight || !router.weight->size)
        return decline(rw, "it is not a plain product with a constant float matrix");
    const char *name = router.stored->name;
    if (router.weight->dtype != F32)
        return decline(rw, "'%s' is %s, so there is no f32 accuracy to keep", name,
                       dtype_name(router.weight->dtype));
    /* Under --dtype they would have been rounded for this product in any case. */
    Dtype dtype = narrow_type(router.x) ? narrow_type(router.x) : rw->settings->dtype;
    if (dtype != F16 && dtype != BF16) {
        decline(rw, "its activations are truly f32, and the operator takes f16 or bf16");
        return suggest(rw, "--dtype f16");
    }
    if (!supports(rw, CAN_ROUTER, dtype))
        return false;

    const int64_t *dims = router.weight->dims;
    Value *terms = emit_weight(rw, arena_printf(rw->arena, "%s_terms", name),
                               tensor_terms(&rw->model->arena, router.weight));
    return replace(
        router.result,
        emit(rw, OP_RouterMatMul,
             IN(emit_narrow(rw, router.x, dtype, FARTHEST_CAST), terms, bias_value(&router)),
             ATTRS(INT(layout, WEIGHT_LAYOUT), INT(K, dims[1]), INT(N, dims[0]))));
}

bool use_bf16x3_router(Rewriter *rw)
{
    apply_rule(rw, take_router);
    warn_if_fruitless(rw, "the model has no expert router");
    return true;
}
