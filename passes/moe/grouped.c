/* A linear layer on rows that are sorted by their experts, as in transformers' grouped_mm. The
 * graph counts each expert's rows, cuts the rows into those groups, and joins the groups' products.
 */
#include "passes/moe/reader.h"

#include "base/text.h"

static bool sorts_in_full(const Node *top)
{
    return top && top->op == OP_TopK && output(top, 0) && output(top, 1) &&
           input(top, 0)->type.rank == 1 && !attr_int(top, "largest", 1) &&
           attr_int(top, "sorted", 1) && same_shape(output(top, 1), input(top, 0));
}

const Node *sort_behind(Value *indices)
{
    indices = unreshaped(indices);
    const Node *top = indices->producer;
    return sorts_in_full(top) && indices == output(top, 1) ? top : NULL;
}

/* The TopK that sorts these ids, or that has sorted them; or NULL. */
static const Node *find_sort(const Value *ids)
{
    if (sorts_in_full(ids->producer) && ids == output(ids->producer, 0))
        return ids->producer;
    EACH_USE (use, ids) {
        const Node *node = use->node && use_index(use) == 0 ? use->node : NULL;
        const Node *sort = node && op_is(node->op, RESHAPES) ? find_sort(output(node, 0)) : node;
        if (sorts_in_full(sort))
            return sort;
    }
    return NULL;
}

/* Counts are whole numbers, which these types hold. */
static Value *uncast_count(Value *value)
{
    while (made_by(value, OP_Cast) && dtype_bits(value->type.dtype) >= 32)
        value = input(value->producer, 0);
    return value;
}

/* The vector of which `value` is one element, or NULL. */
static Value *element_of(Value *value, int64_t *index)
{
    Value *vector = sliced_from(unreshaped(value), 0, index);
    if (!vector || vector->type.rank != 1)
        return NULL;
    return dim_is(last_dim(vector), 1) ? element_of(vector, index) : uncast_count(vector);
}

static bool scatters_ones(const Node *scatter, const char *reduction, int64_t experts)
{
    return scatter && equals(attr_string(scatter, "reduction", "none"), reduction) &&
           axis_of((Call){.node = scatter}, 0) == output(scatter, 0)->type.rank - 1 &&
           dim_is(last_dim(input(scatter, 0)), experts) && is_filled_with(input(scatter, 0), 0) &&
           is_filled_with(input(scatter, 2), 1);
}

/* The ids of which `counts` is the histogram, or NULL. Ones are added up in bins, or else marked
 * for each token and then summed. */
static Value *counted_ids(Rewriter *rw, Value *counts, int64_t experts)
{
    const Node *sum = made_by(counts, OP_ReduceSum), *bins = made_by(counts, OP_ScatterElements);
    unsigned axes;
    if (dtype_bits(counts->type.dtype) < 32)
        return NULL;
    if (sum && reduced_axes((Call){.node = sum}, &axes) && axes == axis_bit(0)) {
        const Node *marks = made_by(uncast_count(input(sum, 0)), OP_ScatterElements);
        return scatters_ones(marks, "none", experts) && input(marks, 0)->type.rank == 2 &&
                       top_k_behind(input(marks, 1))
                   ? input(marks, 1)
                   : NULL;
    }
    Int64s all = {0};
    for (int64_t expert = 0; expert < experts; expert++)
        PUSH(rw->arena, &all, expert);
    return scatters_ones(bins, "add", experts) && divides_by(input(bins, 1), 1, all)
               ? argument_of(input(bins, 1))
               : NULL;
}

/* What the groups of one linear layer must agree in. */
typedef struct Grouping {
    Value *rows, *counts;
} Grouping;

/* The counts whose sum up to and including `expert` is `bound`, or NULL. */
static Value *counts_up_to(Value *bound, int64_t expert)
{
    int64_t index;
    const Node *sum = made_by(element_of(bound, &index), OP_CumSum);
    return sum && index == expert && !attr_int(sum, "exclusive", 0) && !attr_int(sum, "reverse", 0)
               ? uncast_count(input(sum, 0))
               : NULL;
}

static Grouping grouping_by_range(const Value *group, int64_t expert)
{
    Value *indices, *rows = gathered_from(group, &indices);
    const Node *range = rows ? made_by(unreshaped(indices), OP_Range) : NULL;
    if (!range || !is_filled_with(input(range, RANGE_DELTA), 1))
        return (Grouping){0};
    Value *start = input(range, RANGE_START);
    Value *counts = counts_up_to(input(range, RANGE_LIMIT), expert);
    bool starts_there =
        expert ? counts_up_to(start, expert - 1) == counts : is_filled_with(start, 0);
    return (Grouping){.rows = rows, .counts = starts_there ? counts : NULL};
}

static Grouping grouping_of(const Value *group, int expert, int experts)
{
    const Node *split = made_by(group, OP_Split);
    if (!split)
        return grouping_by_range(group, expert);
    if (split->output_count != experts || output(split, expert) != group || !input(split, 1) ||
        axis_of((Call){.node = split}, 0) != 0)
        return (Grouping){0};
    Value *counts = uncast_count(input(split, 1));
    const Node *list = made_by(counts, OP_Concat);
    int64_t index = expert;
    if (list)
        counts = list->input_count == experts ? element_of(input(list, expert), &index) : NULL;
    return (Grouping){.rows = input(split, 0), .counts = index == expert ? counts : NULL};
}

Value *read_grouped_product(Reader *reader, Value *y, Stack *stack)
{
    const Node *concat = made_by(y, OP_Concat);
    if (!concat || y->type.rank != 2 || axis_of((Call){.node = concat}, 0) != 0)
        return NULL;
    int experts = concat->input_count;
    Stack *each = NEW(reader->rw->arena, Stack, (size_t)experts);
    Grouping first = {0};
    for (int expert = 0; expert < experts; expert++) {
        Value *product = input(concat, expert);
        const Value *group = product ? read_plain_linear(reader, product, &each[expert]) : NULL;
        Grouping own = group ? grouping_of(group, expert, experts) : (Grouping){0};
        if (!expert)
            first = own;
        if (!own.counts || own.counts != first.counts || own.rows != first.rows)
            return NULL;
    }
    Value *ids = first.counts ? counted_ids(reader->rw, first.counts, experts) : NULL;
    const Node *sort = ids ? find_sort(unreshaped(ids)) : NULL;
    if (!sort || !is_index_below(input(sort, 0), experts) ||
        (reader->ids && reader->ids != output(sort, 0)) ||
        !join_stacks(reader->rw, each, (size_t)experts, stack))
        return NULL;
    reader->ids = output(sort, 0);
    reader->sort = sort;
    return first.rows;
}
