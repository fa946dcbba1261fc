#include "diff/align.h"

#include "abi/half.h"
#include "base/text.h"
#include "shapes/infer.h"

/* Readers are compared each with each, so a value with more pairs none of them. */
enum { MOST_READERS = 64 };

bool same_constants(Alignment *alignment, const Value *before, const Value *after)
{
    const Tensor *key[] = {before->tensor, after->tensor};
    bool *same = map_get(&alignment->compared, key, sizeof key);
    if (!same) {
        same = NEW(alignment->arena, bool, 1);
        *same = same_tensors(alignment->models, before->tensor, after->tensor);
        *map_slot(&alignment->compared, key, sizeof key) = same;
    }
    return *same;
}

static bool same_sizes(const Alignment *alignment, const Value *before, const Value *after)
{
    return equals(sizes_text(before, true, alignment->arena),
                  sizes_text(after, true, alignment->arena)) &&
           before->type.dtype == after->type.dtype;
}

/* Each new pair of values leads to more: backwards to their producers, and forwards to their
 * readers. */
typedef struct Matcher {
    Alignment *alignment;
    Values queue; /* the first model's values, in the order in which they were paired */
} Matcher;

static void pair_values(Matcher *matcher, Value *before, Value *after)
{
    Value **const *values = matcher->alignment->values;
    if (!before || !after || values[BEFORE][before->id] || values[AFTER][after->id])
        return;
    values[BEFORE][before->id] = after;
    values[AFTER][after->id] = before;
    PUSH(matcher->alignment->arena, &matcher->queue, before);
}

static void pair_graphs(Matcher *matcher, const Graph *before, const Graph *after)
{
    for (size_t i = 0; i < MIN(before->inputs.count, after->inputs.count); i++)
        pair_values(matcher, before->inputs.at[i], after->inputs.at[i]);
    for (size_t i = 0; i < MIN(before->outputs.count, after->outputs.count); i++)
        pair_values(matcher, before->outputs.at[i]->use.value, after->outputs.at[i]->use.value);
}

static const Attr *matching_attr(const Node *node, const Attr *attr)
{
    const Attr *other = find_attr(node, attr->name, attr->kind);
    return other && other->count == attr->count ? other : NULL;
}

static size_t graph_count(const Attr *attr)
{
    return holds_graphs(attr) ? attr->count : 0;
}

static bool may_pair(const Alignment *alignment, const Node *before, const Node *after)
{
    if (!before || !after || before->op != after->op || alignment->nodes[BEFORE][before->id] ||
        alignment->nodes[AFTER][after->id])
        return false;
    if (before->op == OP_UNKNOWN)
        return equals(before->type, after->type) && equals(before->domain, after->domain);
    /* A Constant node is compared as the initializer that it might as well be. */
    return !(before->op == OP_Constant && output(before, 0)->tensor);
}

static bool have_like_producers(const Alignment *alignment, const Value *before, const Value *after)
{
    if (!before || !after)
        return false;
    if (before->tensor)
        return is_weight(before) && is_weight(after) && same_shape(before, after);
    return may_pair(alignment, before->producer, after->producer);
}

static void pair_nodes(Matcher *matcher, Node *before, Node *after)
{
    Alignment *alignment = matcher->alignment;
    alignment->nodes[BEFORE][before->id] = after;
    alignment->nodes[AFTER][after->id] = before;
    for (int i = 0; i < before->output_count; i++)
        pair_values(matcher, output(before, i), output(after, i));
    for (int i = 0; i < before->input_count; i++)
        if (have_like_producers(alignment, input(before, i), input(after, i)))
            pair_values(matcher, input(before, i), input(after, i));
    EACH (attr, before->attrs)
        for (size_t i = 0; matching_attr(after, attr) && i < graph_count(attr); i++)
            pair_graphs(matcher, attr->graphs[i], matching_attr(after, attr)->graphs[i]);
}

/* Whether what is known so far shows that two operands are not the same. */
static bool operands_conflict(Alignment *alignment, const Value *before, const Value *after)
{
    if (!before)
        return false;
    if (is_sizes(before))
        return is_sizes(after) && !same_sizes(alignment, before, after);
    if (is_weight(before)) {
        const Value *paired = alignment->values[BEFORE][before->id];
        return paired && paired != after;
    }
    return before->tensor && !(after && after->tensor && same_constants(alignment, before, after));
}

/* Whether two readers of a value agree in everything else that is known of their operands. */
static bool read_alike(Alignment *alignment, const Use *before, const Use *after)
{
    if (!may_pair(alignment, before->node, after->node) || use_index(before) != use_index(after))
        return false;
    for (int i = 0; i < before->node->input_count; i++)
        if (operands_conflict(alignment, input(before->node, i), input(after->node, i)))
            return false;
    return true;
}

/* Whether more than one reader of `before` could be paired with this reader. */
static bool has_rivals(Alignment *alignment, const Value *before, const Use *after)
{
    int rivals = 0;
    EACH_USE (use, before)
        if (read_alike(alignment, use, after))
            rivals++;
    return rivals > 1;
}

typedef struct Reader {
    const Use *use;
    bool has_rivals; /* remembered, since the other value may have any number of readers */
} Reader;

/* Pairs the readers that are unambiguous, or else, if `guessing`, takes them in order. */
static void pair_readers(Matcher *matcher, const Value *before, const Value *after, bool guessing)
{
    Alignment *alignment = matcher->alignment;
    Reader readers[MOST_READERS];
    int count = 0;
    EACH_USE (use, after) {
        if (count == MOST_READERS)
            return;
        readers[count++] = (Reader){.use = use};
    }
    EACH_USE (use, before) {
        Reader *first = NULL;
        bool has_several = false;
        for (int i = 0; i < count; i++) {
            if (!read_alike(alignment, use, readers[i].use))
                continue;
            if (first)
                has_several = true;
            else
                first = &readers[i];
        }
        if (!first)
            continue;
        if (!guessing && !has_several && !first->has_rivals)
            first->has_rivals = has_rivals(alignment, before, first->use);
        if (guessing || (!has_several && !first->has_rivals))
            pair_nodes(matcher, use->node, first->use->node);
    }
}

/* Three cursors run along the queue, and the surest one that has work goes next. Going backwards is
 * never ambiguous. Then come the readers that are unambiguous, and guesses last. */
static void propagate_pairs(Matcher *matcher)
{
    Alignment *alignment = matcher->alignment;
    const Values *queue = &matcher->queue;
    Value *const *paired = alignment->values[BEFORE];
    size_t backwards = 0, forwards = 0, guesses = 0;
    while (guesses < queue->count) {
        if (backwards < queue->count) {
            const Value *before = queue->at[backwards++], *after = paired[before->id];
            if (may_pair(alignment, before->producer, after->producer))
                pair_nodes(matcher, before->producer, after->producer);
        } else if (forwards < queue->count) {
            const Value *before = queue->at[forwards++];
            pair_readers(matcher, before, paired[before->id], false);
        } else {
            const Value *before = queue->at[guesses++];
            pair_readers(matcher, before, paired[before->id], true);
        }
    }
}

/* Weights whose fingerprint is unique in both models tie the graphs together, layer by layer. */
static void pair_weights(Matcher *matcher)
{
    Alignment *alignment = matcher->alignment;
    typedef struct Candidates {
        Value *value[SIDES];
        int count[SIDES];
    } Candidates;
    Map by_fingerprint = {.arena = alignment->arena};
    VEC(Candidates *) all = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        Values weights = weights_of(alignment->model[side], alignment->arena);
        EACH (weight, weights) {
            uint64_t fingerprint = fingerprint_of(alignment->models, (*weight)->tensor);
            void **slot = map_slot(&by_fingerprint, &fingerprint, sizeof fingerprint);
            if (!*slot) {
                *slot = NEW(alignment->arena, Candidates, 1);
                PUSH(alignment->arena, &all, *slot);
            }
            Candidates *candidates = *slot;
            candidates->value[side] = *weight;
            candidates->count[side]++;
        }
    }
    EACH (candidates, all)
        if ((*candidates)->count[BEFORE] == 1 && (*candidates)->count[AFTER] == 1)
            pair_values(matcher, (*candidates)->value[BEFORE], (*candidates)->value[AFTER]);
}

/* By name, and those that are left by position. */
static void pair_ports(Matcher *matcher, const Graph *before, const Graph *after)
{
    Map by_name = {.arena = matcher->alignment->arena};
    EACH (value, after->inputs)
        *map_name_slot(&by_name, (*value)->name) = *value;
    EACH (out, after->outputs)
        *map_name_slot(&by_name, (*out)->use.value->name) = (*out)->use.value;
    EACH (value, before->inputs)
        pair_values(matcher, *value, map_get_name(&by_name, (*value)->name));
    EACH (out, before->outputs)
        pair_values(matcher, (*out)->use.value, map_get_name(&by_name, (*out)->use.value->name));
    pair_graphs(matcher, before, after);
}

/* Where paired nodes read results of unpaired ones, those results stand for each other. */
static void pair_boundaries(Matcher *matcher)
{
    Alignment *alignment = matcher->alignment;
    EACH_GRAPH (graph, alignment->model[AFTER]) {
        EACH_NODE (node, graph) {
            const Node *before = alignment->nodes[AFTER][node->id];
            for (int i = 0; before && i < node->input_count; i++)
                if (input(before, i) && input(before, i)->producer && input(node, i) &&
                    input(node, i)->producer && !input(node, i)->tensor)
                    pair_values(matcher, input(before, i), input(node, i));
        }
    }
    propagate_pairs(matcher);
}

/* The last resort: results that have the same name. */
static void pair_names(Matcher *matcher)
{
    Alignment *alignment = matcher->alignment;
    Map by_name = {.arena = alignment->arena};
    EACH_GRAPH (graph, alignment->model[AFTER])
        EACH_NODE (node, graph)
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i) && !output(node, i)->tensor)
                    *map_name_slot(&by_name, output(node, i)->name) = output(node, i);
    EACH_GRAPH (graph, alignment->model[BEFORE])
        EACH_NODE (node, graph)
            for (int i = 0; i < node->output_count; i++)
                if (output(node, i) && !output(node, i)->tensor)
                    pair_values(matcher, output(node, i),
                                map_get_name(&by_name, output(node, i)->name));
    propagate_pairs(matcher);
}

/* Nothing leads back to a node that is never read, so any operand in common will do. */
static void pair_unread(Matcher *matcher, Node *before)
{
    Alignment *alignment = matcher->alignment;
    if (is_used(output(before, 0)))
        return;
    for (int i = 0; i < before->input_count; i++) {
        const Value *after =
            input(before, i) ? alignment->values[BEFORE][input(before, i)->id] : NULL;
        if (!after)
            continue;
        int visited = 0;
        EACH_USE (use, after) {
            if (visited == MOST_READERS)
                break;
            visited++;
            if (may_pair(alignment, before, use->node) && !is_used(output(use->node, 0)))
                pair_nodes(matcher, before, use->node);
        }
    }
}

static bool is_sparse_initializer(const Value *value)
{
    return !value->producer && !value->as_input && !value->tensor;
}

static bool comes_from_unpaired(const Alignment *alignment, int side, const Value *value)
{
    return value->producer && !value->tensor && !alignment->nodes[side][value->producer->id];
}

/* An operand that comes from an unpaired node is that node's change, not its reader's, unless a
 * weight takes its place. A weight's content is compared with the weights. */
bool same_operand(Alignment *alignment, const Value *before, const Value *after)
{
    if (!before || !after)
        return !before && !after;
    if (is_sizes(before) && is_sizes(after))
        return same_sizes(alignment, before, after);
    if (before->tensor && after->tensor &&
        !(is_weight(before) && alignment->values[BEFORE][before->id] == after))
        return same_constants(alignment, before, after);
    bool are_sparse = is_sparse_initializer(before) && is_sparse_initializer(after);
    return alignment->values[BEFORE][before->id] == after ||
           (are_sparse && equals(before->name, after->name)) ||
           (comes_from_unpaired(alignment, BEFORE, before) && !is_weight(after)) ||
           (comes_from_unpaired(alignment, AFTER, after) && !is_weight(before));
}

static bool same_attr(Alignment *alignment, const Attr *a, const Attr *b)
{
    switch (a->kind) {
    case ATTR_INT: return a->i == b->i;
    case ATTR_FLOAT: return float_bits(a->f) == float_bits(b->f);
    case ATTR_STRING: return memcmp(a->s, b->s, a->count) == 0;
    case ATTR_INTS: return !a->count || memcmp(a->ints, b->ints, a->count * sizeof *a->ints) == 0;
    case ATTR_FLOATS:
        return !a->count || memcmp((const void *)a->floats, (const void *)b->floats,
                                   a->count * sizeof *a->floats) == 0;
    case ATTR_TENSOR: return same_tensors(alignment->models, a->tensor, b->tensor);
    case ATTR_OTHER: return same_messages(alignment->models, a->origin, b->origin);
    default: break;
    }
    /* Subgraphs. Their nodes are compared in their own right. */
    for (size_t i = 0; i < a->count; i++) {
        const Graph *left = a->graphs[i], *right = b->graphs[i];
        bool same = left->inputs.count == right->inputs.count &&
                    left->outputs.count == right->outputs.count &&
                    same_sparse_initializers(alignment->models, left, right);
        for (size_t j = 0; same && j < left->outputs.count; j++)
            same = same_operand(alignment, left->outputs.at[j]->use.value,
                                right->outputs.at[j]->use.value);
        if (!same)
            return false;
    }
    return true;
}

static bool same_result(const Alignment *alignment, const Value *before, const Value *after)
{
    if (!before || !after)
        return !before && !after;
    return !is_used(before) || !is_used(after) || alignment->values[BEFORE][before->id] == after;
}

static bool same_node(Alignment *alignment, const Node *before, const Node *after)
{
    if (before->attrs.count != after->attrs.count)
        return false;
    EACH (attr, before->attrs) {
        const Attr *other = matching_attr(after, attr);
        if (!other || !same_attr(alignment, attr, other))
            return false;
    }
    for (int i = 0; i < MAX(before->input_count, after->input_count); i++)
        if (!same_operand(alignment, input(before, i), input(after, i)))
            return false;
    for (int i = 0; i < MAX(before->output_count, after->output_count); i++)
        if (!same_result(alignment, output(before, i), output(after, i)))
            return false;
    return true;
}

void align_models(Alignment *alignment)
{
    for (int side = BEFORE; side < SIDES; side++) {
        const Model *model = alignment->model[side];
        alignment->nodes[side] = NEW(alignment->arena, Node *, model->nodes.count);
        alignment->values[side] = NEW(alignment->arena, Value *, model->value_count);
        alignment->differs[side] = NEW(alignment->arena, bool, model->nodes.count);
        EACH_GRAPH (graph, model)
            EACH_NODE (node, graph)
                alignment->differs[side][node->id] =
                    node->op != OP_Constant || !output(node, 0)->tensor;
    }
    /* From the surest evidence to the weakest. */
    Matcher matcher = {.alignment = alignment};
    pair_ports(&matcher, alignment->model[BEFORE]->graph, alignment->model[AFTER]->graph);
    pair_weights(&matcher);
    propagate_pairs(&matcher);
    pair_boundaries(&matcher);
    pair_names(&matcher);
    pair_boundaries(&matcher);
    EACH_GRAPH (graph, alignment->model[BEFORE])
        EACH_NODE (node, graph)
            pair_unread(&matcher, node);
    propagate_pairs(&matcher);
    EACH_GRAPH (graph, alignment->model[BEFORE]) {
        EACH_NODE (node, graph) {
            const Node *after = alignment->nodes[BEFORE][node->id];
            if (after && same_node(alignment, node, after)) {
                alignment->differs[BEFORE][node->id] = false;
                alignment->differs[AFTER][after->id] = false;
            }
        }
    }
}
