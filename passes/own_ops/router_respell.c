/* A router in a rare spelling becomes MatMul(x, weight), which --dtype and bf16x3-router both
 * know. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/projection.h"
#include "model/router.h"

#include <stdio.h>

/* A Transpose that is there already cancels. */
static Value *emit_transposed_if(Rewriter *rw, bool condition, Value *matrix)
{
    if (!condition)
        return matrix;
    const Node *transpose = made_by(matrix, OP_Transpose);
    int64_t perm[MAX_RANK];
    if (transpose && perm_of((Call){.node = transpose}, perm) && perm[0] == 1)
        return input(transpose, 0);
    return emit_transpose(rw, matrix, INTS(1, 0));
}

static bool is_constant_matrix(const Value *value)
{
    const Node *transpose = made_by(value, OP_Transpose);
    return value->type.rank == 2 && weight_of(transpose ? input(transpose, 0) : value);
}

/* alpha * a @ b + beta * c, where the weight may be `a`:  a @ b = (b^T @ a^T)^T. NULL unless just
 * one of the two is a weight. */
static Value *emit_gemm(Rewriter *rw)
{
    const Node *node = rw->root;
    Value *a = input(node, 0), *b = input(node, 1), *c = input(node, 2);
    bool swaps = is_constant_matrix(a);
    if (a->type.rank != 2 || b->type.rank != 2 || swaps == is_constant_matrix(b))
        return NULL;
    bool trans_a = attr_int(node, "transA", 0) != 0, trans_b = attr_int(node, "transB", 0) != 0;
    /* Swapping the operands transposes each once more. */
    a = emit_transposed_if(rw, swaps ? !trans_a : trans_a, a);
    b = emit_transposed_if(rw, swaps ? !trans_b : trans_b, b);
    Value *y = swaps ? APPLY(MatMul, b, a) : APPLY(MatMul, a, b);
    y = emit_times(rw, emit_transposed_if(rw, swaps, y), attr_float(node, "alpha", 1));
    double beta = attr_float(node, "beta", 1);
    if (!c || beta == 0)
        return y;
    return APPLY(Add, y, emit_times(rw, c, beta));
}

/* Whether the terms x, w -> y are "...k,nk->...n" or "...k,kn->...n". */
static bool is_matmul_equation(const char *x, const char *w, const char *y, bool *is_n_by_k)
{
    size_t last = strlen(x) - 1;
    if (strlen(w) != 2 || strlen(y) != last + 1 || strncmp(x, y, last) != 0)
        return false;
    char k = x[last], n = y[last];
    *is_n_by_k = w[0] == n && w[1] == k;
    bool is_k_by_n = w[0] == k && w[1] == n;
    return (*is_n_by_k || is_k_by_n) && !strchr(x, n) && !strchr(y, k);
}

/* The operands may come in either order. NULL for any other equation. */
static Value *emit_einsum(Rewriter *rw)
{
    const Node *node = rw->root;
    const Attr *equation = find_attr(node, "equation", ATTR_STRING);
    char operands[2][16], result[16], trailing;
    if (!equation || node->input_count != 2 ||
        sscanf(equation->s, " %15[a-zA-Z.] , %15[a-zA-Z.] -> %15[a-zA-Z.] %c", operands[0],
               operands[1], result, &trailing) != 3)
        return NULL;
    int weight = is_constant_matrix(input(node, 1)) ? 1 : 0, x = 1 - weight;
    bool is_n_by_k;
    if (!is_constant_matrix(input(node, weight)) ||
        !is_matmul_equation(operands[x], operands[weight], result, &is_n_by_k))
        return NULL;
    return APPLY(MatMul, input(node, x), emit_transposed_if(rw, is_n_by_k, input(node, weight)));
}

static bool is_unusual_router(Rewriter *rw, Node *node)
{
    Projection projection;
    return (node->op == OP_MatMul || node->op == OP_Gemm || node->op == OP_Einsum) &&
           input(node, 0)->type.dtype == F32 && !projection_at(node, &projection) &&
           chooses_experts(output(node, 0), rw->arena, &(Nodes){0});
}

bool respell_routers(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            if (!is_unusual_router(rw, node))
                continue;
            rw->root = node;
            Value *replacement = node->op == OP_Einsum ? emit_einsum(rw) : emit_gemm(rw);
            if (replacement)
                replace(output(node, 0), replacement);
        }
    }
    return true;
}
