/* bf16x3-router: the f32 projection that picks experts, on the bf16 matrix units. */
#include "passes.h"

#include "analysis/evaluate.h"
#include "analysis/projection.h"
#include "analysis/router.h"
#include "engine/build.h"
#include "weights/repack.h"

enum { FARTHEST_CAST = 8 };

/* What `x` was cast up from, perhaps before being moved about; else NULL. */
static Value *narrow_origin(const Value *x)
{
    for (int steps = 0; steps < FARTHEST_CAST && x->producer; steps++, x = input(x->producer, 0)) {
        const Node *node = x->producer;
        if (node->op == OP_Cast || node->op == OP_CastLike) {
            Dtype from = input(node, 0)->type.dtype;
            return from == F16 || from == BF16 ? input(node, 0) : NULL;
        }
        if (!only_moves(node->op) || node->op == OP_Concat || node->output_count != 1)
            break;
    }
    return NULL;
}

/* The same moves, without the Cast. */
static Value *emit_narrow(Rewriter *rw, const Value *x, Value *origin)
{
    const Node *node = x->producer;
    if (input(node, 0) == origin)
        return origin;
    Values inputs = {0};
    for (int i = 0; i < node->input_count; i++)
        PUSH(rw->arena, &inputs, i ? input(node, i) : emit_narrow(rw, input(node, 0), origin));
    return emit(rw, node->op, inputs, node->attrs);
}

/* float(x) @ w^T + b, leading to a choice of experts  =>  RouterMatMul(x, terms of w, b) */
static bool take_router(Rewriter *rw)
{
    Node *node = rw->root;
    Projection router;
    if (node->op == OP_RouterMatMul)
        return already_done(rw);
    if (!op_is(node->op, MULTIPLIES) || !chooses_experts(output(node, 0), rw->arena, &(Nodes){0}))
        return false;
    if (!projection_at(node, &router) || !router.weight || !router.weight->size)
        return decline(rw, "it is not a plain product with a constant float matrix");
    const char *name = router.stored->name;
    if (router.weight->dtype != F32)
        return decline(rw, "'%s' is %s, so there is no f32 accuracy to keep", name,
                       dtype_name(router.weight->dtype));
    Value *origin = narrow_origin(router.x);
    if (!origin) {
        decline(rw, "its activations are truly f32, and the operator takes f16 or bf16");
        return suggest(rw, "--dtype f16");
    }
    if (!supports(rw, CAN_ROUTER, origin->type.dtype))
        return false;

    const int64_t *dims = router.weight->dims;
    Value *terms = emit_weight(rw, arena_printf(rw->arena, "%s_terms", name),
                               tensor_terms(&rw->model->arena, router.weight));
    return replace(router.result,
                   emit(rw, OP_RouterMatMul,
                        IN(emit_narrow(rw, router.x, origin), terms, bias_value(&router)),
                        ATTRS(INT(layout, WEIGHT_LAYOUT), INT(K, dims[1]), INT(N, dims[0]))));
}

bool take_routers(Rewriter *rw)
{
    apply_rule(rw, take_router);
    warn_if_fruitless(rw, "the model has no expert router");
    return true;
}
