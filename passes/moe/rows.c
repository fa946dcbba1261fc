/* Reads the spellings in which each token is repeated k times, and each of those n * k rows goes to
 * one expert. Reshapes keep the order of rows, so they are skipped. */
#include "passes/moe/reader.h"

#include "base/text.h"

static Value *read_product(Reader *reader, Value *y, Stack *stack)
{
    y = unreshaped(y);
    Value *x = y->producer && y->producer->op == OP_Concat
                   ? read_grouped_product(reader, y, stack)
                   : read_gathered_product(reader, y, stack);
    return x ? unreshaped(x) : NULL;
}

static Value *read_linear(Reader *reader, Value *y, Stack *stack)
{
    const Node *add = made_by(unreshaped(y), OP_Add);
    if (!add)
        return read_product(reader, y, stack);
    for (int side = 0; side < 2; side++) {
        Value *source, *product = input(add, 1 - side);
        const Tensor *bias = read_lookup(reader, input(add, side), 2, &source);
        Value *x = bias ? read_product(reader, product, stack) : NULL;
        if (x && !stack->bias && product->type.rank == 2 &&
            dim_is(last_dim(product), bias->dims[1]) && bias->dims[0] == stack->weight->dims[0] &&
            bias->dims[1] == stack->weight->dims[1]) {
            stack->bias = bias;
            return x;
        }
    }
    return NULL;
}

/* ---- The experts alone ---- */

static bool keeps_rows(const Node *node)
{
    return node->op == OP_UNKNOWN || node->op == OP_Split || node->op == OP_Slice ||
           op_is(node->op, MAPS | BROADCASTS | RESHAPES | NORMALIZES);
}

static bool is_layer_of(const Reader *reader, const Node *node)
{
    Reader other = {.rw = reader->rw, .ids = reader->ids};
    Stack stack;
    return (node->op == OP_MatMul || node->op == OP_Concat) &&
           read_product(&other, output(node, 0), &stack);
}

static bool follows_a_layer(const Reader *reader, const Value *value, int steps)
{
    const Node *node = value ? value->producer : NULL;
    if (!node || !steps)
        return false;
    for (int i = 0; keeps_rows(node) && i < MIN(node->input_count, 2); i++)
        if (follows_a_layer(reader, input(node, i), steps - 1))
            return true;
    return is_layer_of(reader, node);
}

/* A grouped layer begins with a Gather or Split, and ends with a MatMul and a Concat. */
static bool leads_to_a_layer(const Reader *reader, const Value *value, int steps)
{
    for (const Use *use = value && steps ? value->uses : NULL; use; use = use->next) {
        const Node *node = use->node;
        if (node && (is_layer_of(reader, node) ||
                     ((keeps_rows(node) || node->op == OP_Gather || op_is(node->op, IS_MATMUL)) &&
                      leads_to_a_layer(reader, output(node, 0), steps - 1))))
            return true;
    }
    return false;
}

bool read_rows_experts(Rewriter *rw, Mixture *mixture)
{
    enum { LONGEST_ACTIVATION = 14 }; /* nodes */
    Reader reader = {.rw = rw, .read_linear = read_linear};
    if (rw->root->op != OP_MatMul && rw->root->op != OP_Concat)
        return false;
    Value *result = output(rw->root, 0), *rows = read_experts(&reader, result);
    *mixture = (Mixture){.experts = reader.experts, .x = rows, .choices = reader.ids, .k = 1};
    if (rows || !reader.hidden)
        return rows != NULL;
    if (follows_a_layer(&reader, reader.hidden, LONGEST_ACTIVATION))
        return decline_activation(&reader);
    return !leads_to_a_layer(&reader, result, LONGEST_ACTIVATION) &&
           decline(rw, "its experts have only one linear layer with a constant stack of weights, "
                       "and those of MoE have two");
}

/* ---- The whole mixture ---- */

/* Whether `indices` are, for each sorted row, that of its token. */
static bool finds_tokens(Value *indices, const Node *sort, int64_t k)
{
    const int64_t far = (int64_t)1 << 16;
    indices = unreshaped(indices);
    return sort && sort_behind(argument_of(indices)) == sort &&
           divides_by(indices, k,
                      INTS(0, 1, k - 1, k, 2 * k - 1, 2 * k, 3 * k, 99 * k - 1, 99 * k, far * k - 1,
                           far * k));
}

/* The tokens of which `rows` has k copies each, or NULL. */
static Value *repeated_tokens(const Mixture *mixture, const Node *sort, Value *rows)
{
    Dim n = dim_div(element_count(mixture->choices), dim_of(mixture->k));
    Dim hidden = dim_of(hidden_size(&mixture->experts));
    Value *indices, *tokens = sort ? gathered_from(rows, &indices) : NULL;
    if (sort)
        return tokens && has_shape(tokens, 2, (Dim[]){n, hidden}) &&
                       finds_tokens(indices, sort, mixture->k)
                   ? tokens
                   : NULL;
    if (mixture->k == 1)
        return dim_equal(element_count(rows), dim_mul(n, hidden)) ? rows : NULL;
    const Node *node = rows->producer;
    if (!node || (node->op != OP_Expand && node->op != OP_Tile && node->op != OP_Concat))
        return NULL;
    for (int i = 1; node->op == OP_Concat && i < node->input_count; i++)
        if (input(node, i) != input(node, 0))
            return NULL;
    return has_shape(rows, 3, (Dim[]){n, dim_of(mixture->k), hidden}) &&
                   has_shape(input(node, 0), 3, (Dim[]){n, dim_of(1), hidden})
               ? input(node, 0)
               : NULL;
}

static bool scatters_rows_into_zeros(const Node *scatter)
{
    return scatter && input(scatter, 0)->type.rank == 2 && input(scatter, 1)->type.rank == 2 &&
           dim_is(last_dim(input(scatter, 1)), 1) && is_filled_with(input(scatter, 0), 0);
}

/* If `y` is sorted rows put back in their order: those rows, and their sort. Else `y`. */
static Value *before_unsorting(Value *y, const Node **sort)
{
    const Node *scatter = made_by(y, OP_ScatterND);
    if (*sort || !scatters_rows_into_zeros(scatter) ||
        !equals(attr_string(scatter, "reduction", "none"), "none"))
        return y;
    *sort = sort_behind(input(scatter, 1));
    return *sort ? uncast(unexpanded(input(scatter, 2))) : y;
}

/* Whether `shares` has one element for each row of `results`, given that there are as many. */
static bool scales_rows(const Value *shares, const Value *results, int64_t hidden)
{
    int rank = results->type.rank;
    return rank >= 2 && shares->type.rank == rank && dim_is(last_dim(shares), 1) &&
           dim_is(last_dim(results), hidden) &&
           dims_equal(shares->type.dims + 1, results->type.dims + 1, rank - 2);
}

/* `results` times `factors`, which are both in the order of `sort` unless that is NULL. Sets *sort
 * to the order in which the experts get their rows. */
static bool read_scaled(Rewriter *rw, Value *results, Value *factors, const Node **sort,
                        Mixture *mixture)
{
    Reader reader = {.rw = rw, .read_linear = read_linear};
    Value *shares = uncast(factors), *order;
    if (*sort) {
        shares = gathered_from(shares, &order);
        if (!shares || shares->type.rank != 1 || sort_behind(order) != *sort)
            return false;
    }
    Value *rows = read_experts(&reader, before_unsorting(uncast(results), sort));
    if (!rows || reader.sort != *sort)
        return false;
    Value *choices = *sort ? unreshaped(input(*sort, 0)) : reader.ids;
    *mixture = (Mixture){.experts = reader.experts,
                         .choices = choices,
                         .shares = uncast(shares),
                         .k = last_dim(choices).constant};
    if (!dim_is_number(last_dim(choices)) || mixture->k < 1 ||
        !same_shape(mixture->shares, choices) ||
        !scales_rows(factors, results, hidden_size(&reader.experts)))
        return false;
    mixture->x = repeated_tokens(mixture, *sort, rows);
    return mixture->x != NULL;
}

static bool read_weighted(Rewriter *rw, Value *y, const Node **sort, Mixture *mixture)
{
    const Node *mul = made_by(before_unsorting(uncast(y), sort), OP_Mul), *given = *sort;
    for (int side = 0; mul && side < 2; side++) {
        *sort = given;
        if (read_scaled(rw, input(mul, side), input(mul, 1 - side), sort, mixture))
            return true;
    }
    return false;
}

/* The rows are summed over k, or each is added to its token. */
bool read_rows_mixture(Rewriter *rw, Mixture *mixture)
{
    const Node *root = rw->root, *sort = NULL;
    unsigned axes;
    if (root->op == OP_ScatterND) {
        sort = sort_behind(argument_of(unreshaped(input(root, 1))));
        return sort && scatters_rows_into_zeros(root) &&
               equals(attr_string(root, "reduction", "none"), "add") &&
               read_weighted(rw, unexpanded(input(root, 2)), &sort, mixture) &&
               finds_tokens(input(root, 1), sort, mixture->k) &&
               same_shape(output(root, 0), mixture->x);
    }
    const Value *summed = input(root, 0);
    return root->op == OP_ReduceSum && summed->type.rank == 3 &&
           reduced_axes((Call){.node = root}, &axes) && axes == axis_bit(1) &&
           read_weighted(rw, input(root, 0), &sort, mixture) &&
           dim_is(summed->type.dims[1], mixture->k) &&
           dim_is(last_dim(summed), hidden_size(&mixture->experts));
}
