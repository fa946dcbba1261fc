/* Lowers RoPE: the standard's RotaryEmbedding, and that of com.microsoft. */
#include "model/rope_inputs.h"
#include "passes/lower/layout.h"
#include "passes/lower/lowerings.h"

/* Of an input with its heads apart: [batch, heads, new, head_size] or [batch, new, heads,
 * head_size]. */
enum { LAST_AXIS = 3 };

/* x[..., start:end:2] */
static Value *emit_every_second(Rewriter *rw, Value *x, int64_t start, int64_t end)
{
    return APPLY(Slice, x, emit_ints(rw, INTS(start)), emit_ints(rw, INTS(end)),
                 emit_ints(rw, INTS(LAST_AXIS)), emit_ints(rw, INTS(2)));
}

/* a[..., 0], b[..., 0], a[..., 1], b[..., 1], ... */
static Value *emit_interleave(Rewriter *rw, Value *a, Value *b)
{
    a = emit_unsqueeze(rw, a, INTS(LAST_AXIS + 1));
    b = emit_unsqueeze(rw, b, INTS(LAST_AXIS + 1));
    return emit_reshape_to(rw, emit_concat(rw, IN(a, b), LAST_AXIS + 1), INTS(0, 0, 0, -1));
}

/* (a, b)  =>  (a cos - b sin, b cos + a sin), for the first `pairs` pairs of each head. A pair is
 * two neighbours if the node is interleaved, and else one element from each half. */
static Value *emit_rotation(Rewriter *rw, Value *x, Value *cos, Value *sin, int64_t pairs)
{
    bool is_interleaved = attr_int(rw->root, "interleaved", 0) != 0;
    int64_t rotary_dim = 2 * pairs;
    Value *a = is_interleaved ? emit_every_second(rw, x, 0, rotary_dim)
                              : emit_slice(rw, x, LAST_AXIS, 0, pairs);
    Value *b = is_interleaved ? emit_every_second(rw, x, 1, rotary_dim)
                              : emit_slice(rw, x, LAST_AXIS, pairs, rotary_dim);
    Value *first = APPLY(Sub, APPLY(Mul, a, cos), APPLY(Mul, b, sin));
    Value *second = APPLY(Add, APPLY(Mul, b, cos), APPLY(Mul, a, sin));
    Value *y = is_interleaved ? emit_interleave(rw, first, second)
                              : emit_concat(rw, IN(first, second), LAST_AXIS);
    if (dim_is(last_dim(x), rotary_dim))
        return y;
    Value *unrotated = emit_slice(rw, x, LAST_AXIS, rotary_dim, INT64_MAX);
    return emit_concat(rw, IN(y, unrotated), LAST_AXIS);
}

/* The rows of a cos or sin table for the tokens, with an axis to broadcast over the heads. */
static Value *emit_table_rows(Rewriter *rw, Value *table, Value *positions, int heads_axis)
{
    Value *rows = positions ? APPLY(Gather, table, positions) : table;
    return emit_unsqueeze(rw, rows, INTS(heads_axis));
}

const char *lower_rope(Rewriter *rw)
{
    Node *node = rw->root;
    RopeInputs in = rope_inputs(node);
    int rank = in.x->type.rank;
    /* com.microsoft's operator also takes just the first position, and counts on from it. */
    bool has_first_position = node->op == OP_MsRotaryEmbedding &&
                              (in.positions->type.rank == 0 || in.positions->type.rank == 1);
    if (!dim_is_number(last_dim(in.cos)) || (rank != 3 && rank != 4) ||
        (in.positions && in.positions->type.rank != 2 && !has_first_position))
        return "its shapes are not known, or its position ids are not [batch, sequence]";
    if (attr_float(node, "scale", 1) != 1 || attr_int(node, "is_packed_batching", 0))
        return "it uses scale or is_packed_batching";

    bool has_merged_heads = rank == 3;
    int64_t heads = attr_int(node, "num_heads", 0), pairs = last_dim(in.cos).constant;
    int64_t stated_dim = attr_int(node, "rotary_embedding_dim", 0);
    Dim head_size = dim_div(last_dim(in.x), dim_of(has_merged_heads ? heads : 1));
    Dim rotary_dim = stated_dim ? dim_of(stated_dim) : head_size;
    /* ONNX Runtime reads a wider table as if its rows were of the rotated width. */
    if (dim_is_number(rotary_dim) && rotary_dim.constant != 2 * pairs)
        return "its cos and sin tables are not half as wide as the rotary dimension";

    Value *x = in.x, *positions = in.positions;
    if (has_first_position)
        positions = emit_slots_from(rw, positions, emit_size_of(rw, x, rank - 2));
    if (has_merged_heads)
        x = emit_reshape_to(rw, x, heads ? INTS(0, 0, heads, -1) : INTS(0, 0, -1, 2 * pairs));
    int heads_axis = has_merged_heads ? 2 : 1;
    Value *cos = emit_table_rows(rw, in.cos, positions, heads_axis);
    Value *sin = emit_table_rows(rw, in.sin, positions, heads_axis);
    Value *y = emit_rotation(rw, x, cos, sin, pairs);
    replace(output(node, 0), has_merged_heads ? emit_reshape_to(rw, y, INTS(0, 0, -1)) : y);
    return NULL;
}
