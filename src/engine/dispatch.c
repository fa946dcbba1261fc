#include "engine/dispatch.h"

enum { FIRST_OPSET_WITH_COMPUTED_SPLITS = 13 };

Value *emit_repeated_rows(Rewriter *rw, Value *tokens, int64_t k, int64_t size)
{
    if (k == 1)
        return tokens;
    Value *column = emit_on_axes(rw, OP_Unsqueeze, tokens, INTS(1), NO_ATTRS);
    Value *copies = APPLY(Expand, column, emit_ints(rw, INTS(1, k, 1)));
    return emit_reshape(rw, copies, DIMS(dim_of(-1), dim_of(size)));
}

Value *emit_weighted_sum(Rewriter *rw, Value *rows, Value *shares, int64_t k, int64_t size)
{
    Value *results = emit_reshape(rw, rows, DIMS(dim_of(-1), dim_of(k), dim_of(size)));
    Value *factors = emit_on_axes(rw, OP_Unsqueeze, shares, INTS(2), NO_ATTRS);
    return emit_on_axes(rw, OP_ReduceSum, APPLY(Mul, results, factors), INTS(1),
                        ATTRS(INT(keepdims, 0)));
}

/* The indices that sort a vector. */
static Value *emit_order(Rewriter *rw, Value *vector)
{
    return output(emit_node(rw, OP_TopK, IN(vector, APPLY(Shape, vector)), ATTRS(INT(largest, 0)),
                            FIRST_OUTPUTS(2)),
                  1);
}

static Value *emit_counts(Rewriter *rw, Value *ids, int64_t experts)
{
    Int64s all = {0};
    for (int64_t expert = 0; expert < experts; expert++)
        PUSH(rw->arena, &all, expert);
    Value *column = emit_on_axes(rw, OP_Unsqueeze, ids, INTS(1), NO_ATTRS);
    Value *is_chosen = emit_cast(rw, APPLY(Equal, column, emit_ints(rw, all)), I64);
    return emit_on_axes(rw, OP_ReduceSum, is_chosen, INTS(0), ATTRS(INT(keepdims, 0)));
}

static Value *emit_sorted(Rewriter *rw, Dispatch dispatch, Value *rows, Value *ids)
{
    Value *order = emit_order(rw, ids), *sorted = APPLY(Gather, rows, order);
    const Node *split =
        emit_split_by(rw, sorted, emit_counts(rw, ids, dispatch.experts), (int)dispatch.experts);
    Values results = {0};
    for (int expert = 0; expert < dispatch.experts; expert++)
        PUSH(rw->arena, &results,
             dispatch.emit_product(rw, output(split, expert), expert, 1, dispatch.context));
    Value *joined = emit(rw, OP_Concat, results, ATTRS(INT(axis, 0)));
    return APPLY(Gather, joined, emit_order(rw, order));
}

static Value *emit_dense(Rewriter *rw, Dispatch dispatch, Value *rows, Value *ids)
{
    Value *all =
        emit_reshape(rw, dispatch.emit_product(rw, rows, 0, dispatch.experts, dispatch.context),
                     DIMS(dim_of(-1), dim_of(dispatch.experts), dim_of(dispatch.outputs)));
    Value *column = emit_on_axes(rw, OP_Unsqueeze, ids, INTS(1, 2), NO_ATTRS);
    Value *indices = APPLY(Expand, column, emit_ints(rw, INTS(1, 1, dispatch.outputs)));
    return emit_reshape(rw, emit(rw, OP_GatherElements, IN(all, indices), ATTRS(INT(axis, 1))),
                        DIMS(dim_of(-1), dim_of(dispatch.outputs)));
}

/* A device that captures graphs would have to wait for the counts, and could not capture them. */
Value *emit_dispatch(Rewriter *rw, Dispatch dispatch, Value *rows, Value *ids)
{
    const Provider *provider = rw->settings->target.provider;
    bool sorts = provider_since(provider, CAN_COMPUTED_SHAPES, NO_DTYPE) != NEVER &&
                 provider_since(provider, CAN_GRAPH_CAPTURE, NO_DTYPE) == NEVER &&
                 opset_of(rw) >= FIRST_OPSET_WITH_COMPUTED_SPLITS;
    /* One id may have been broadcast over all rows. */
    if (ids->type.rank != 1 || rows->type.rank != 2 ||
        !dim_equal(ids->type.dims[0], rows->type.dims[0]))
        ids = APPLY(Expand, ids, emit_slice(rw, APPLY(Shape, rows), 0, 0, 1));
    return (sorts ? emit_sorted : emit_dense)(rw, dispatch, rows, ids);
}
