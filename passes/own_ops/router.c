/* bf16x3-router: the f32 projection that picks experts, on the bf16 matrix units. Its weight
 * becomes three bf16 terms that add up to it, and its activations stay in their 16-bit type. */
#include "passes/passes.h"

#include "abi/panel.h"
#include "engine/build.h"
#include "eval/evaluate.h"
#include "model/projection.h"
#include "model/router.h"
#include "quant/router_terms.h"

enum { FARTHEST_CAST = 8 }; /* nodes before the router */

static bool is_cast(const Node *node)
{
    return node && (node->op == OP_Cast || node->op == OP_CastLike);
}

static bool is_16_bit_float(Dtype dtype)
{
    return dtype == F16 || dtype == BF16;
}

/* The type that `x` was cast up from, perhaps before being moved about; else NO_DTYPE. */
static Dtype dtype_before_upcast(const Value *x)
{
    for (int steps = 0; steps < FARTHEST_CAST && x->producer; steps++) {
        const Node *node = x->producer;
        x = input(node, 0);
        if (is_cast(node))
            return is_16_bit_float(x->type.dtype) ? x->type.dtype : NO_DTYPE;
        if (!only_moves(node->op) || node->op == OP_Concat)
            break;
    }
    return NO_DTYPE;
}

/* `x` in a 16-bit type. This bypasses an upcast where only reshapes follow it. Other moves may lack
 * a kernel for the type. */
static Value *emit_narrow(Rewriter *rw, Value *x, Dtype dtype, int steps)
{
    const Node *node = x->producer;
    if (is_cast(node) && input(node, 0)->type.dtype == dtype)
        return input(node, 0);
    if (!node || !op_is(node->op, RESHAPES) || steps == 0)
        return emit_cast(rw, x, dtype);
    Value *narrow = emit_narrow(rw, input(node, 0), dtype, steps - 1);
    return emit(rw, node->op, IN(narrow, input(node, 1)), node->attrs);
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
        return decline(rw, "the router is not a plain MatMul with a constant float matrix");
    const char *name = router.stored->name;
    if (router.weight->dtype != F32)
        return decline(rw, "'%s' is %s, so there is no f32 accuracy to keep", name,
                       dtype_name(router.weight->dtype));
    Dtype dtype = dtype_before_upcast(router.x);
    /* Under --dtype the activations would have been rounded for this MatMul in any case. */
    if (dtype == NO_DTYPE)
        dtype = rw->settings->dtype;
    if (!is_16_bit_float(dtype)) {
        decline(rw, "the router's input is computed in f32, and RouterMatMul needs f16 or bf16");
        return suggest(rw, "--dtype f16");
    }
    if (!supports(rw, CAN_ROUTER, dtype))
        return false;

    Value *terms = emit_weight(rw, arena_printf(rw->arena, "%s_terms", name),
                               tensor_terms(&rw->model->arena, router.weight));
    Value *x = emit_narrow(rw, router.x, dtype, FARTHEST_CAST);
    Attrs attrs = ATTRS(INT(layout, WEIGHT_LAYOUT), INT(K, router.view.k), INT(N, router.view.n));
    return replace(router.result, emit(rw, OP_RouterMatMul, IN(x, terms, router.bias), attrs));
}

bool use_bf16x3_router(Rewriter *rw)
{
    apply_rule(rw, take_router);
    warn_if_fruitless(rw, "the model has no MoE router");
    return true;
}
