/* Lowers FusedMatMul to Transposes, a MatMul and a Mul. */
#include "passes/lower/lowerings.h"

/* Swaps the last two axes. A vector stays as it is. */
static Value *emit_matrix_transpose(Rewriter *rw, Value *x)
{
    int rank = x->type.rank;
    if (rank < 2)
        return x;
    Int64s perm = {0};
    for (int axis = 0; axis < rank - 2; axis++)
        PUSH(rw->arena, &perm, axis);
    PUSH(rw->arena, &perm, rank - 1);
    PUSH(rw->arena, &perm, rank - 2);
    return emit_transpose(rw, x, perm);
}

const char *lower_fused_matmul(Rewriter *rw)
{
    Node *node = rw->root;
    Value *a = input(node, 0), *b = input(node, 1);
    bool transposes_a = attr_int(node, "transA", 0) != 0;
    bool transposes_b = attr_int(node, "transB", 0) != 0;
    if (attr_int(node, "transBatchA", 0) || attr_int(node, "transBatchB", 0))
        return "it transposes batch axes";
    if (!a || !b || (transposes_a && a->type.rank == UNKNOWN_RANK) ||
        (transposes_b && b->type.rank == UNKNOWN_RANK))
        return "the rank of an operand is not known";
    if (transposes_a)
        a = emit_matrix_transpose(rw, a);
    if (transposes_b)
        b = emit_matrix_transpose(rw, b);
    replace(output(node, 0), emit_times(rw, APPLY(MatMul, a, b), attr_float(node, "alpha", 1)));
    return NULL;
}
