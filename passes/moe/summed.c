/* Reads the spellings that have a copy of the nodes for each expert, and add up the copies' results
 * one by one. In mobius's, every expert gets every token, and is weighted by
 *
 *     ReduceSum(shares * (choices == expert)) */
#include "passes/moe/reader.h"

typedef VEC(Summand) Summands;

static bool read_comparison(const Value *mask, Summand *summand)
{
    const Node *cast = made_by(mask, OP_Cast),
               *equal = cast ? made_by(input(cast, 0), OP_Equal) : NULL;
    double expert;
    for (int side = 0; equal && side < 2; side++) {
        summand->choices = input(equal, side);
        if (top_k_behind(summand->choices) && scalar_of(input(equal, 1 - side), &expert) &&
            expert >= 0 && expert < INT32_MAX) {
            summand->expert = (int64_t)expert;
            return true;
        }
    }
    return false;
}

/* For [n, 1]: one expert's share of each token. */
static bool read_factors(Value *factors, Summand *summand)
{
    Value *source = uncast(factors), *dense = sliced_from(source, -1, &summand->expert);
    const Node *sum = made_by(source, OP_ReduceSum),
               *mul = sum ? made_by(before_casts(input(sum, 0)), OP_Mul) : NULL;
    unsigned axes;
    bool is_read =
        dense && read_dense_shares(dense, &summand->choices, &summand->shares, &summand->squash);
    if (mul && reduced_axes((Call){.node = sum}, &axes) &&
        axes == axis_bit(input(sum, 0)->type.rank - 1)) {
        for (int side = 0; !is_read && side < 2; side++) {
            summand->shares = input(mul, side);
            is_read = read_comparison(input(mul, 1 - side), summand);
        }
    }
    int rank = factors->type.rank;
    return is_read && rank == summand->choices->type.rank && rank == summand->y->type.rank &&
           dims_equal(factors->type.dims, summand->choices->type.dims, rank - 1);
}

/* Sets *base to what the node itself adds the summand to, or NULL. */
static bool read_summand(Value *value, Summand *summand, Value **base)
{
    value = before_casts(value);
    const Node *mul = made_by(value, OP_Mul);
    *base = NULL;
    for (int side = 0; mul && side < 2; side++) {
        *summand = (Summand){.y = before_casts(input(mul, side))};
        if (read_factors(input(mul, 1 - side), summand))
            return true;
    }
    return made_by(value, OP_ScatterElements) &&
           read_looped_summand(value->producer, summand, base);
}

/* The last summand of a sum. Sets *rest to the sum of the others, or NULL. */
static bool split_sum(Value *sum, Summand *summand, Value **rest)
{
    const Node *add = made_by(before_casts(sum), OP_Add);
    if (!add)
        return read_summand(sum, summand, rest);
    for (int side = 1; side >= 0; side--) {
        if (read_summand(input(add, side), summand, rest) && !*rest) {
            *rest = input(add, 1 - side);
            return true;
        }
    }
    return false;
}

static bool have_one_router(const Summand *a, const Summand *b)
{
    return a->choices == b->choices && a->shares == b->shares && a->squash == b->squash;
}

static bool is_summed_further(const Value *sum, const Summand *last)
{
    EACH_USE (use, sum) {
        const Node *node = use->node;
        Summand next;
        Value *rest;
        if (!node || !output(node, 0))
            continue;
        if (node->op == OP_Cast
                ? is_summed_further(output(node, 0), last)
                : split_sum(output(node, 0), &next, &rest) && have_one_router(&next, last))
            return true;
    }
    return false;
}

/* By expert. False if one is missing or repeated. */
static bool collect_summands(Value *sum, Summand last, Summands all, Value **rest)
{
    Summand summand;
    Value *others;
    size_t found = 0;
    while (sum && found < all.count && split_sum(sum, &summand, &others) &&
           have_one_router(&summand, &last)) {
        if (summand.expert >= (int64_t)all.count || all.at[summand.expert].y)
            return false;
        all.at[summand.expert] = summand;
        found++;
        sum = *rest = others;
    }
    return found == all.count;
}

static bool read_each_expert(Rewriter *rw, Summands summands, Mixture *mixture)
{
    Experts *all = &mixture->experts;
    Stack *fc1 = NEW(rw->arena, Stack, summands.count),
          *fc2 = NEW(rw->arena, Stack, summands.count);
    bool are_alike = true;
    EACH (summand, summands) {
        Reader reader = {.rw = rw, .read_linear = read_plain_linear, .experts = *all};
        Value *x = read_experts(&reader, summand->y);
        if (!x)
            return reader.hidden
                       ? decline_activation(&reader)
                       : decline(rw, "its experts do not end in a MatMul with a float weight");
        if (summand->selection)
            x = selected_from(summand, x);
        if (!x || (mixture->x && x != mixture->x))
            return decline(rw, "its experts do not all get the token itself");
        are_alike &= !mixture->x || activations_equal(all->activation, reader.experts.activation);
        mixture->x = x;
        *all = reader.experts;
        fc1[summand->expert] = all->fc1;
        fc2[summand->expert] = all->fc2;
    }
    return (are_alike && join_stacks(rw, fc1, summands.count, &all->fc1) &&
            join_stacks(rw, fc2, summands.count, &all->fc2)) ||
           decline(rw, "its experts differ in size or kind");
}

bool read_summed_mixture(Rewriter *rw, Mixture *mixture)
{
    Value *sum = output(rw->root, 0);
    Summand last;
    Value *rest;
    if (!sum || rw->root->op == OP_Cast || !split_sum(sum, &last, &rest) ||
        is_summed_further(sum, &last))
        return false;
    enum { MOST_EXPERTS = 1 << 16 };
    size_t count = (size_t)MIN(last_dim(input(last.choices->producer, 0)).constant, MOST_EXPERTS);
    Summands summands = {.at = NEW(rw->arena, Summand, count), .count = count};
    if (!count || !collect_summands(sum, last, summands, &rest))
        return decline(rw, "its sum does not have each of its router's %zu experts once", count);
    *mixture = (Mixture){.choices = last.choices,
                         .shares = last.shares,
                         .squash = last.squash,
                         .k = last_dim(last.choices).constant,
                         .addend = rest && !is_filled_with(rest, 0) ? rest : NULL};
    if (!read_each_expert(rw, summands, mixture))
        return false;
    /* Nothing is broadcast, and a result of rank 2 has the tokens in their order. */
    Dim elements = dim_mul(dim_div(element_count(last.choices), dim_of(mixture->k)),
                           dim_of(hidden_size(&mixture->experts)));
    return (same_shape(last.shares, last.choices) &&
            dim_equal(element_count(mixture->x), elements) &&
            (same_shape(sum, mixture->x) ||
             (sum->type.rank == 2 && dim_equal(element_count(sum), elements)))) ||
           decline(rw, "it is not known to have one routing weight for each choice of each token");
}
