/* Reads the spelling in which one MatMul runs every expert on every token, with activations of
 * shape [E, n, size]. Shares that are mostly zeros weight the results, or in Llama 4 the inputs. */
#include "passes/moe/reader.h"

#include "weights/rearrange.h"
#include "weights/reshape.h"

/* [E, 1, outputs] as [E, outputs], or NULL. */
static const Tensor *stacked_bias(Arena *arena, Value *value, const Tensor *weight)
{
    const Tensor *bias = constant_of(unreshaped(value));
    return bias && bias->dtype == weight->dtype &&
                   has_shape(value, 3,
                             (Dim[]){dim_of(weight->dims[0]), dim_of(1), dim_of(weight->dims[1])})
               ? tensor_reshape(arena, bias, 2, weight->dims)
               : NULL;
}

static Value *read_linear(Reader *reader, Value *y, Stack *stack)
{
    Arena *arena = &reader->rw->model->arena;
    const Node *add = made_by(y, OP_Add);
    Node *matmul = made_by(add ? input(add, 0) : y, OP_MatMul);
    Value *source = matmul ? input(matmul, 1) : NULL;
    const Tensor *weight = constant_of(source);
    if (!weight || weight->rank != 3 || !weight->size || !is_convertible(weight->dtype) ||
        y->type.rank != 3)
        return NULL;
    *stack = (Stack){.weight = tensor_matrix_transpose(arena, weight)};
    stack->bias = add ? stacked_bias(arena, input(add, 1), stack->weight) : NULL;
    PUSH(arena, &stack->sources, source);
    note_product(reader, matmul, source);
    return !add || stack->bias ? input(matmul, 0) : NULL;
}

/* If `y` is something times the transposed shares: that, with the shares in `mixture`. Else `y`. */
static Value *unweighted(Value *y, Mixture *mixture)
{
    const Node *mul = made_by(uncast(y), OP_Mul);
    for (int side = 0; mul && side < 2; side++) {
        Value *factors = input(mul, side), *other = input(mul, 1 - side);
        const Node *transpose = made_by(uncast(factors), OP_Transpose);
        int rank = factors->type.rank;
        int64_t perm[MAX_RANK];
        if (transpose && input(transpose, 0)->type.rank == 2 &&
            perm_of((Call){.node = transpose}, perm) && perm[0] == 1 && rank == other->type.rank &&
            dim_is(last_dim(factors), 1) &&
            dims_equal(factors->type.dims, other->type.dims, rank - 1) &&
            dim_equal(last_dim(other), last_dim(y)) &&
            read_dense_shares(input(transpose, 0), &mixture->choices, &mixture->shares,
                              &mixture->squash))
            return other;
    }
    return y;
}

/* The tokens [n, hidden size] of which `x` has a copy for each expert, or NULL. */
static Value *copied_tokens(Value *x, const Mixture *mixture)
{
    Dim n = mixture->choices->type.dims[0], hidden = dim_of(hidden_size(&mixture->experts));
    Dim experts = dim_of(expert_count(&mixture->experts));
    Value *copies = unreshaped(x);
    const Node *node = made_by(copies, OP_Tile) ? copies->producer : made_by(copies, OP_Expand);
    Value *tokens = node ? input(node, 0) : x;
    bool is_matrix = has_shape(tokens, 2, (Dim[]){n, hidden});
    if (!is_matrix && !has_shape(tokens, 3, (Dim[]){dim_of(1), n, hidden}))
        return NULL;
    bool copies_in_front =
        has_shape(copies, 3, (Dim[]){experts, n, hidden}) ||
        (is_matrix && has_shape(copies, 2, (Dim[]){dim_mul(experts, n), hidden}));
    return !node || copies_in_front ? tokens : NULL;
}

bool read_batched_mixture(Rewriter *rw, Mixture *mixture)
{
    const Node *sum = rw->root;
    unsigned axes;
    if (sum->op != OP_ReduceSum || !reduced_axes((Call){.node = sum}, &axes) ||
        axes != axis_bit(0) || attr_int(sum, "keepdims", 1))
        return false;
    Reader reader = {.rw = rw, .read_linear = read_linear};
    Mixture on_input = {0};
    *mixture = (Mixture){0};
    Value *y = unweighted(input(sum, 0), mixture), *x = read_experts(&reader, uncast(y));
    if (!x)
        return reader.hidden && mixture->shares && decline_activation(&reader);
    if (y == input(sum, 0)) {
        Value *plain = unweighted(x, &on_input);
        if (plain == x)
            return false;
        x = plain;
        *mixture = on_input;
        mixture->scales_input = true;
    }
    const Experts *experts = &reader.experts;
    mixture->experts = *experts;
    mixture->k = last_dim(mixture->choices).constant;
    mixture->x = copied_tokens(x, mixture);
    if (mixture->scales_input && (experts->fc1.bias || experts->fc2.bias))
        return decline(rw, "the biases of experts that were not chosen count too");
    return (mixture->x && dim_is(input(sum, 0)->type.dims[0], expert_count(experts)) &&
            dim_is(last_dim(input(mixture->choices->producer, 0)), expert_count(experts)) &&
            dim_is(last_dim(output(sum, 0)), hidden_size(experts))) ||
           decline(rw, "its experts do not all get the token itself");
}
