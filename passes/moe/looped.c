/* One turn of a traced loop over experts, as Optimum exports it:
 *
 *     slots, tokens = where(one_hot(choices).permute(2, 1, 0)[expert])
 *     y.index_add_(0, tokens, expert(x[tokens]) * shares[tokens, slots, None])
 *
 * With permute(2, 0, 1), the tokens come first. */
#include "passes/moe/reader.h"

#include "base/text.h"

enum { TOKEN, SLOT, EXPERT }; /* the axes of the one-hot tensor */

/* The Transpose of which a NonZero searches one expert's slice, or NULL. */
static const Node *marks_by_expert(const Node *selection, int64_t *expert, int64_t perm[MAX_RANK])
{
    Value *mask = input(selection, 0);
    while (made_by(mask, OP_Cast))
        mask = input(mask->producer, 0);
    const Node *transpose = made_by(sliced_from(mask, 0, expert), OP_Transpose);
    return transpose && mask->type.rank == 2 && input(transpose, 0)->type.rank == 3 &&
                   perm_of((Call){.node = transpose}, perm) && perm[0] == EXPERT
               ? transpose
               : NULL;
}

/* The NonZero of which `value` is one coordinate, or NULL. */
static const Node *selection_behind(Value *value, int64_t coordinate)
{
    int64_t index;
    value = unreshaped(value);
    const Node *transpose = made_by(sliced_from(value, 1, &index), OP_Transpose);
    int64_t perm[MAX_RANK];
    const Value *all = transpose && perm_of((Call){.node = transpose}, perm) && perm[0] == 1
                           ? input(transpose, 0)
                           : sliced_from(value, 0, &index);
    const Node *selection = made_by(all, OP_NonZero);
    int64_t expert;
    return selection && marks_by_expert(selection, &expert, perm) && index >= 0 && index < 2 &&
                   perm[1 + index] == coordinate
               ? selection
               : NULL;
}

static bool read_selection(Summand *summand)
{
    int64_t perm[MAX_RANK];
    Value *marks = input(marks_by_expert(summand->selection, &summand->expert, perm), 0);
    while (made_by(marks, OP_Cast))
        marks = input(marks->producer, 0);
    const Node *one_hot = made_by(marks, OP_OneHot);
    const Type *values = one_hot ? &input(one_hot, ONE_HOT_VALUES)->type : NULL;
    if (!values || tracked_count(values) != 2 || !dim_is(values->elements[0], 0) ||
        !dim_is(values->elements[1], 1) || (attr_int(one_hot, "axis", -1) + 1) % 3 != 0)
        return false;
    summand->choices = input(one_hot, 0);
    return top_k_behind(summand->choices) != NULL;
}

/* TorchScript indexes the flattened shares, with tokens * k + slots. */
static bool read_shares(Summand *summand, Value *factors)
{
    Value *indices, *flat = gathered_from(unreshaped(factors), &indices);
    const Node *add = flat ? made_by(indices, OP_Add) : NULL;
    double k = (double)last_dim(summand->choices).constant;
    if (!add || factors->type.rank != 2 || !dim_is(last_dim(factors), 1) ||
        !dim_equal(flat->type.dims[0], element_count(summand->choices)))
        return false;
    summand->shares = uncast(flat);
    for (int side = 0; side < 2; side++) {
        const Node *mul = made_by(input(add, side), OP_Mul);
        if (selection_behind(mul ? input(mul, 0) : input(add, side), TOKEN) == summand->selection &&
            (mul ? is_filled_with(input(mul, 1), k) : k == 1) &&
            selection_behind(input(add, 1 - side), SLOT) == summand->selection)
            return true;
    }
    return false;
}

bool read_looped_summand(const Node *scatter, Summand *summand, Value **base)
{
    const char *reduction = attr_string(scatter, "reduction", "none");
    bool adds = equals(reduction, "add");
    Value *tokens = unexpanded(input(scatter, 1));
    *summand = (Summand){.selection = selection_behind(tokens, TOKEN)};
    *base = adds ? input(scatter, 0) : NULL;
    if (!summand->selection || axis_of((Call){.node = scatter}, 0) != 0 || tokens->type.rank != 2 ||
        !dim_is(last_dim(tokens), 1) || tokens == input(scatter, 1) ||
        !(adds || (equals(reduction, "none") && is_filled_with(input(scatter, 0), 0))) ||
        !read_selection(summand))
        return false;
    const Node *mul = made_by(uncast(unexpanded(input(scatter, 2))), OP_Mul);
    for (int side = 0; mul && side < 2; side++) {
        summand->y = before_casts(input(mul, side));
        if (read_shares(summand, input(mul, 1 - side)))
            return summand->y->type.rank == 2;
    }
    return false;
}

/* x[tokens] or x[None, tokens]. */
Value *selected_from(const Summand *summand, Value *rows)
{
    const Node *gather = made_by(unreshaped(rows), OP_Gather);
    const Type *type = gather ? &input(gather, 0)->type : NULL;
    int axis = type ? type->rank - 2 : -1;
    if (axis < 0 || axis_of((Call){.node = gather}, 0) != axis ||
        !dim_is(dims_product(type->dims, axis), 1) ||
        !dim_equal(type->dims[axis + 1], last_dim(rows)) ||
        selection_behind(input(gather, 1), TOKEN) != summand->selection)
        return NULL;
    return input(gather, 0);
}
