/* A linear layer in which each row gathers its expert's weight from a stack, as in transformers'
 * batched_mm. */
#include "passes/moe/reader.h"

#include "weights/rearrange.h"

/* The one value that stands for all spellings of the same experts in the same order. */
static Value *ids_behind(Value *indices)
{
    indices = unreshaped(indices);
    Value *order, *unsorted = gathered_from(indices, &order);
    const Node *sort = unsorted ? sort_behind(order) : NULL;
    if (sort && output(sort, 0) && unreshaped(input(sort, 0)) == unreshaped(unsorted))
        return output(sort, 0);
    const Node *clip = made_by(indices, OP_Clip);
    double low, high;
    if (!clip || !scalar_of(input(clip, 1), &low) || !scalar_of(input(clip, 2), &high) || low > 0 ||
        high < 0 || high > INT32_MAX)
        return indices;
    Value *clipped = ids_behind(input(clip, 0));
    sort = made_by(clipped, OP_TopK);
    bool is_sorted = sort && clipped == output(sort, 0);
    return is_index_below(is_sorted ? input(sort, 0) : clipped, (int64_t)high + 1) ? clipped
                                                                                   : indices;
}

const Tensor *read_lookup(Reader *reader, const Value *value, int rank, Value **source)
{
    Value *indices, *stack = gathered_from(value, &indices);
    if (!stack)
        return NULL;
    Value *ids = ids_behind(indices);
    const Node *transpose = made_by(stack, OP_Transpose);
    *source = transpose ? input(transpose, 0) : stack;
    const Tensor *tensor = constant_of(*source);
    int64_t perm[MAX_RANK];
    if (!tensor || tensor->rank != rank || !tensor->size || !is_convertible(tensor->dtype) ||
        (transpose && !perm_of((Call){.node = transpose}, perm)) ||
        (reader->ids && reader->ids != ids))
        return NULL;
    reader->ids = ids;
    return transpose ? tensor_transpose(&reader->rw->model->arena, tensor, perm) : tensor;
}

/* weights @ column, or row @ weights. Neither side may be broadcast over the other's rows. */
Value *read_gathered_product(Reader *reader, Value *y, Stack *stack)
{
    Arena *arena = &reader->rw->model->arena;
    Node *matmul = made_by(y, OP_MatMul);
    for (int side = 0; matmul && side < 2; side++) {
        Value *weights = input(matmul, side), *x = input(matmul, 1 - side), *source;
        if (x->type.rank != 3 || weights->type.rank != 3 || !dim_is(x->type.dims[2 - side], 1) ||
            dim_is(x->type.dims[0], 1) != dim_is(weights->type.dims[0], 1))
            continue;
        const Node *transpose = made_by(weights, OP_Transpose);
        int64_t perm[MAX_RANK];
        bool swaps =
            transpose && perm_of((Call){.node = transpose}, perm) && perm[0] == 0 && perm[1] == 2;
        const Tensor *weight =
            read_lookup(reader, swaps ? input(transpose, 0) : weights, 3, &source);
        if (!weight)
            continue;
        *stack = (Stack){.weight = swaps != side ? tensor_matrix_transpose(arena, weight) : weight};
        PUSH(arena, &stack->sources, source);
        note_product(reader, matmul, source);
        return x;
    }
    return NULL;
}
