/* A stack of experts' matrices that the graph only cuts apart becomes those matrices. Nothing is
 * read or copied, and every later pass sees ordinary weights. */
#include "passes/clean_up/rules.h"

#include "shapes/infer.h"
#include "weights/rearrange.h"
#include "weights/reshape.h"

/* Which one matrix of its stack a node's output is, or -1. */
static int64_t index_in_stack(const Node *node, int result)
{
    const Value *stack = input(node, 0), *matrix = output(node, result);
    int64_t count = stack->type.dims[0].constant;
    double index;
    if (!matrix || matrix->type.rank < 2 || matrix->type.rank > 3 || is_graph_output(matrix) ||
        !dim_equal(dim_mul(element_count(matrix), dim_of(count)), element_count(stack)) ||
        axis_of((Call){.node = node}, 0) != 0)
        return -1;
    if (node->op == OP_Split)
        return node->output_count == count ? result : -1;
    bool is_lookup = node->op == OP_Gather && scalar_of(input(node, 1), &index);
    return is_lookup && index >= 0 && index < (double)count ? (int64_t)index : -1;
}

static bool is_only_cut_apart(const Value *stack)
{
    EACH_USE (use, stack) {
        if (!use->node || use_index(use) != 0)
            return false;
        for (int i = 0; i < use->node->output_count; i++)
            if (index_in_stack(use->node, i) < 0)
                return false;
    }
    return true;
}

static void fold_slice(Arena *arena, const Value *stack, int64_t index, Value *slice)
{
    const Tensor *tensor = constant_of(stack);
    const Node *reader = sole_reader(slice);
    Value *squeezed = reader && op_is(reader->op, RESHAPES) ? output(reader, 0) : NULL;
    if (squeezed && has_shape(squeezed, 2, stack->type.dims + 1) && !is_graph_output(squeezed))
        slice = squeezed;
    tensor = slice->type.rank == 2 ? tensor_stack_matrix(arena, tensor, index)
                                   : tensor_rows(arena, tensor, index, 1);
    replace_value(slice, emit_slice_of_stack(stack, index, tensor));
}

bool fold_stack_slices(Rewriter *rw)
{
    const Node *node = rw->root;
    bool cuts = node->op == OP_Split || node->op == OP_Gather;
    const Value *stack = cuts ? input(node, 0) : NULL;
    const Tensor *tensor = constant_of(stack);
    if (!tensor || tensor->rank != 3 || !is_convertible(tensor->dtype) || !tensor->size ||
        MIN(tensor->dims[1], tensor->dims[2]) < 2 || !is_only_cut_apart(stack))
        return false;
    for (int i = 0; i < node->output_count; i++)
        fold_slice(&rw->model->arena, stack, index_in_stack(node, i), output(node, i));
    erase_if_dead(rw->root);
    return true;
}
