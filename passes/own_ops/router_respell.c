/* A router in a rare spelling becomes MatMul(x, weight), which --dtype and the rule both know. */
#include "passes/passes.h"

#include "engine/build.h"
#include "model/projection.h"
#include "model/router.h"

#include <stdio.h>

static Value *emit_transposed(Rewriter *rw, Value *matrix, bool turns)
{
    const Node *transpose = made_by(matrix, OP_Transpose);
    int64_t perm[MAX_RANK];
    if (turns && transpose && perm_of((Call){.node = transpose}, perm) && perm[0] == 1)
        return input(transpose, 0);
    return turns ? emit_transpose(rw, matrix, INTS(1, 0)) : matrix;
}

static bool is_weight(const Value *value)
{
    const Node *transpose = made_by(value, OP_Transpose);
    return value->type.rank == 2 && weight_of(transpose ? input(transpose, 0) : value);
}

/* alpha * a @ b + beta * c, where the weight may be `a`:  a @ b = (b^T @ a^T)^T */
static Value *emit_gemm(Rewriter *rw)
{
    const Node *node = rw->root;
    bool swaps = is_weight(input(node, 0));
    if (input(node, 0)->type.rank != 2 || input(node, 1)->type.rank != 2 ||
        swaps == is_weight(input(node, 1)))
        return NULL;
    Value *a = emit_transposed(rw, input(node, 0), !attr_int(node, "transA", 0) == swaps);
    Value *b = emit_transposed(rw, input(node, 1), !attr_int(node, "transB", 0) == swaps);
    Value *y = emit(rw, OP_MatMul, IN(swaps ? b : a, swaps ? a : b), NO_ATTRS);
    y = emit_times(rw, emit_transposed(rw, y, swaps), attr_float(node, "alpha", 1));
    double beta = attr_float(node, "beta", 1);
    if (!input(node, 2) || beta == 0)
        return y;
    Value *c = emit_times(rw, input(node, 2), beta);
    return emit(rw, OP_Add, IN(y, c), NO_ATTRS);
}

/* "...k,nk->...n" or "...k,kn->...n", with the operands in either order. */
static Value *emit_einsum(Rewriter *rw)
{
    const Node *node = rw->root;
    const Attr *equation = find_attr(node, "equation", ATTR_STRING);
    char terms[3][16], more;
    if (!equation || node->input_count != 2 ||
        sscanf(equation->s, " %15[a-zA-Z.] , %15[a-zA-Z.] -> %15[a-zA-Z.] %c", terms[0], terms[1],
               terms[2], &more) != 3)
        return NULL;
    int weight = is_weight(input(node, 1));
    const char *x = terms[!weight], *w = terms[weight], *y = terms[2];
    size_t last = strlen(x) - 1;
    bool turns = w[1] == x[last];
    if (!is_weight(input(node, weight)) || strlen(w) != 2 || strlen(y) != last + 1 ||
        strncmp(x, y, last) != 0 || w[turns] != x[last] || w[!turns] != y[last] ||
        strchr(x, y[last]) || strchr(y, x[last]))
        return NULL;
    return emit(rw, OP_MatMul,
                IN(input(node, !weight), emit_transposed(rw, input(node, weight), turns)),
                NO_ATTRS);
}

bool respell_routers(Rewriter *rw)
{
    EACH_GRAPH (graph, rw->model) {
        EACH_NODE (node, graph) {
            if ((node->op != OP_MatMul && node->op != OP_Gemm && node->op != OP_Einsum) ||
                input(node, 0)->type.dtype != F32 || projection_at(node, &(Projection){0}) ||
                !chooses_experts(output(node, 0), rw->arena, &(Nodes){0}))
                continue;
            rw->root = node;
            Value *replacement = node->op == OP_Einsum ? emit_einsum(rw) : emit_gemm(rw);
            if (replacement)
                replace(output(node, 0), replacement);
        }
    }
    return true;
}
