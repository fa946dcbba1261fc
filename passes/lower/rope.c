/* Lowers both RotaryEmbedding operators. */
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

static Value *every_second(Rewriter *rw, Value *x, int64_t start, int64_t end)
{
    return APPLY(Slice, x, emit_ints(rw, INTS(start)), emit_ints(rw, INTS(end)),
                 emit_ints(rw, INTS(3)), emit_ints(rw, INTS(2)));
}

/* Rotates the first 2 * `half` elements of each head of `x`, which has rank 4. */
static Value *rotated(Rewriter *rw, Value *x, Value *cos, Value *sin, int64_t half)
{
    bool interleaved = attr_int(rw->root, "interleaved", 0);
    Value *a = interleaved ? every_second(rw, x, 0, 2 * half) : emit_slice(rw, x, 3, 0, half);
    Value *b =
        interleaved ? every_second(rw, x, 1, 2 * half) : emit_slice(rw, x, 3, half, 2 * half);
    Value *first = APPLY(Sub, APPLY(Mul, a, cos), APPLY(Mul, b, sin));
    Value *second = APPLY(Add, APPLY(Mul, b, cos), APPLY(Mul, a, sin));
    Value *y =
        interleaved
            ? reshaped(rw,
                       joined(rw,
                              IN(unsqueezed(rw, first, INTS(4)), unsqueezed(rw, second, INTS(4))),
                              4),
                       INTS(0, 0, 0, -1))
            : joined(rw, IN(first, second), 3);
    if (!dim_is(last_dim(x), 2 * half))
        y = joined(rw, IN(y, emit_slice(rw, x, 3, 2 * half, INT64_MAX)), 3);
    return y;
}

const char *lower_rope(Rewriter *rw)
{
    Node *node = rw->root;
    bool is_ms = node->op == OP_MsRotaryEmbedding;
    Value *x = input(node, 0), *rows = input(node, is_ms ? 1 : 3),
          *cos = input(node, is_ms ? 2 : 1), *sin = input(node, is_ms ? 3 : 2);
    int64_t heads = attr_int(node, "num_heads", 0);
    int rank = x->type.rank;
    bool counts_on = is_ms && (rows->type.rank == 0 || rows->type.rank == 1);
    if (!dim_is_number(last_dim(cos)) || (rank != 3 && rank != 4) ||
        (rows && rows->type.rank != 2 && !counts_on))
        return "its shapes are not known, or its positions are not [batch, new]";
    if (attr_float(node, "scale", 1) != 1 || attr_int(node, "is_packed_batching", 0))
        return "it is scaled, or takes a packed batch";

    /* ONNX Runtime reads a wider table as if its rows were of the rotated width. */
    int64_t half = last_dim(cos).constant, given = attr_int(node, "rotary_embedding_dim", 0);
    Dim width = given ? dim_of(given) : dim_div(last_dim(x), dim_of(rank == 4 ? 1 : heads));
    if (dim_is_number(width) && width.constant != 2 * half)
        return "its tables are not half as wide as what it rotates";

    if (counts_on)
        rows = slots_from(rw, rows, emit_size_of(rw, x, rank - 2));
    x = rank == 3 ? reshaped(rw, x, heads ? INTS(0, 0, heads, -1) : INTS(0, 0, -1, 2 * half)) : x;
    cos = unsqueezed(rw, rows ? APPLY(Gather, cos, rows) : cos, INTS(rank == 3 ? 2 : 1));
    sin = unsqueezed(rw, rows ? APPLY(Gather, sin, rows) : sin, INTS(rank == 3 ? 2 : 1));
    Value *y = rotated(rw, x, cos, sin, half);
    replace(output(node, 0), rank == 3 ? reshaped(rw, y, INTS(0, 0, -1)) : y);
    return NULL;
}
