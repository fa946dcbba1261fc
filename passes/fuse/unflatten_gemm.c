/* GPT-2 and its kin flatten the tokens for each linear layer, since Gemm takes only matrices. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/projection.h"
#include "shapes/infer.h"

/* reshape(gemm(x, w, b), [batch, new, out])  =>  reshape(x, [batch, new, in]) @ w + b
 *
 * The Reshape in front then cancels, and the other passes see the tokens' axes all the way. */
static bool unflatten_gemm(Rewriter *rw)
{
    Node *reshape = rw->root, *gemm = made_by(input(reshape, 0), OP_Gemm);
    Projection projection;
    if (reshape->op != OP_Reshape || !gemm || sole_reader(output(gemm, 0)) != reshape ||
        !projection_at(gemm, &projection))
        return false;
    const Type *type = &output(reshape, 0)->type;
    if (type->rank != 3 || !dim_is(type->dims[2], projection.outputs) ||
        !dim_comes_from_inputs(type->dims[0]) || !dim_comes_from_inputs(type->dims[1]))
        return false;

    Value *x = emit_reshape(rw, projection.x,
                            DIMS(type->dims[0], type->dims[1], dim_of(projection.weight->dims[1])));
    Value *weight = attr_int(gemm, "transB", 0) ? emit_transpose(rw, input(gemm, 1), INTS(1, 0))
                                                : input(gemm, 1);
    Value *y = emit(rw, OP_MatMul, IN(x, weight), NO_ATTRS);
    return replace(output(reshape, 0),
                   input(gemm, 2) ? emit(rw, OP_Add, IN(y, input(gemm, 2)), NO_ATTRS) : y);
}

bool unflatten_gemms(Rewriter *rw)
{
    if (rw->model->interface.kv_caches.count)
        apply_rule(rw, unflatten_gemm);
    return true;
}
