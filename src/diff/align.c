#include "diff/align.h"

#include "abi/half.h"
#include "base/text.h"
#include "ir/print.h"
#include "shapes/call.h"
#include "shapes/infer.h"

#include <inttypes.h>

enum { LARGEST_LITERAL = 8, MOST_READERS = 64 };

bool is_weight(const Value *value)
{
    return value && value->tensor &&
           (!is_printable(value->tensor) ||
            tensor_count(value->tensor) >
                (dtype_is_float(value->tensor->dtype) ? 1 : LARGEST_LITERAL) ||
            value->as_input);
}

Values weights_of(const Model *model, Arena *arena)
{
    Values weights = {0};
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            if (is_weight(*value))
                PUSH(arena, &weights, *value);
        EACH_NODE (node, graph)
            if (is_weight(output(node, 0)))
                PUSH(arena, &weights, output(node, 0));
    }
    return weights;
}

bool is_sizes(const Value *value)
{
    if (!value || value->tensor || !value->type.elements)
        return false;
    for (int i = 0; i < tracked_count(&value->type); i++)
        if (!dim_comes_from_inputs(value->type.elements[i]))
            return false;
    return true;
}

static void print_size(Buffer *out, Dim dim, bool with_names)
{
    for (int i = 0; dim.terms && i < dim.terms->count; i++) {
        const Term *term = &dim.terms->at[i];
        buffer_printf(out, "%s",
                      term->coefficient == -1      ? "-"
                      : i && term->coefficient > 0 ? "+"
                                                   : "");
        if (term->coefficient != 1 && term->coefficient != -1)
            buffer_printf(out, "%" PRId64 "*", term->coefficient);
        for (int j = 0; j < MAX_FACTORS && term->factors[j]; j++) {
            const Symbol *symbol = term->factors[j];
            const char *name = symbol->input->as_input->dims[symbol->axis].name;
            buffer_printf(out, "%s", j ? "*" : "");
            print_name(out, !with_names ? "size" : name ? name : symbol->input->name);
            if (with_names && !name)
                buffer_printf(out, ".shape[%d]", symbol->axis);
        }
    }
    if (dim.constant || !dim.terms)
        buffer_printf(out, dim.terms ? "%+" PRId64 : "%" PRId64, dim.constant);
}

const char *sizes_text(const Value *value, bool with_names, Arena *arena)
{
    Buffer out = {0};
    buffer_printf(&out, "%s", value->type.rank ? "[" : "");
    for (int i = 0; i < tracked_count(&value->type); i++) {
        buffer_printf(&out, "%s", i ? "," : "");
        print_size(&out, value->type.elements[i], with_names);
    }
    buffer_printf(&out, "%s", value->type.rank ? "]" : "");
    return buffer_finish(&out, arena);
}

bool same_constants(Alignment *alignment, const Value *before, const Value *after)
{
    static char verdicts[2];
    const Tensor *key[] = {before->tensor, after->tensor};
    void *verdict = map_get(&alignment->verdicts, key, sizeof key);
    if (!verdict)
        verdict = *map_slot(&alignment->verdicts, key, sizeof key) =
            &verdicts[same_tensors(alignment->models, key[0], key[1])];
    return verdict == &verdicts[true];
}

static bool same_sizes(const Alignment *alignment, const Value *before, const Value *after)
{
    return equals(sizes_text(before, true, alignment->arena),
                  sizes_text(after, true, alignment->arena)) &&
           before->type.dtype == after->type.dtype;
}

/* Pairs spread from a queue: backwards to producers, and forwards to readers. */
typedef struct Spread {
    Alignment *alignment;
    Values queue; /* values before, newly paired */
} Spread;

static void pair_values(Spread *spread, Value *before, Value *after)
{
    Value **const *values = spread->alignment->values;
    if (!before || !after || values[BEFORE][before->id] || values[AFTER][after->id])
        return;
    values[BEFORE][before->id] = after;
    values[AFTER][after->id] = before;
    PUSH(spread->alignment->arena, &spread->queue, before);
}

static void pair_graphs(Spread *spread, const Graph *before, const Graph *after)
{
    for (size_t i = 0; i < MIN(before->inputs.count, after->inputs.count); i++)
        pair_values(spread, before->inputs.at[i], after->inputs.at[i]);
    for (size_t i = 0; i < MIN(before->outputs.count, after->outputs.count); i++)
        pair_values(spread, before->outputs.at[i]->use.value, after->outputs.at[i]->use.value);
}

static const Attr *counterpart(const Node *node, const Attr *attr)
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
    return before && after && !alignment->nodes[BEFORE][before->id] &&
           !alignment->nodes[AFTER][after->id] && before->op == after->op &&
           !(before->op == OP_Constant && output(before, 0)->tensor) &&
           (before->op ||
            (equals(before->type, after->type) && equals(before->domain, after->domain)));
}

static bool have_like_producers(const Alignment *alignment, const Value *before, const Value *after)
{
    return before && after &&
           (before->tensor ? is_weight(before) && is_weight(after) && same_shape(before, after)
                           : may_pair(alignment, before->producer, after->producer));
}

static void pair_nodes(Spread *spread, Node *before, Node *after)
{
    Alignment *alignment = spread->alignment;
    alignment->nodes[BEFORE][before->id] = after;
    alignment->nodes[AFTER][after->id] = before;
    for (int i = 0; i < before->output_count; i++)
        pair_values(spread, output(before, i), output(after, i));
    for (int i = 0; i < before->input_count; i++)
        if (have_like_producers(alignment, input(before, i), input(after, i)))
            pair_values(spread, input(before, i), input(after, i));
    EACH (attr, before->attrs)
        for (size_t i = 0; counterpart(after, attr) && i < graph_count(attr); i++)
            pair_graphs(spread, attr->graphs[i], counterpart(after, attr)->graphs[i]);
}

/* Whether two readers of a value agree in everything else that is known of their operands. */
static bool read_alike(Alignment *alignment, const Use *before, const Use *after)
{
    if (!may_pair(alignment, before->node, after->node) || use_index(before) != use_index(after))
        return false;
    for (int i = 0; i < before->node->input_count; i++) {
        const Value *left = input(before->node, i), *right = input(after->node, i);
        const Value *known = left ? alignment->values[BEFORE][left->id] : NULL;
        if (left && right && is_sizes(left) && is_sizes(right) &&
            !same_sizes(alignment, left, right))
            return false;
        if (left && left->tensor && !is_weight(left)
                ? !right || !right->tensor || !same_constants(alignment, left, right)
                : known && is_weight(left) && known != right)
            return false;
    }
    return true;
}

static bool has_rivals(Alignment *alignment, const Value *before, const Use *after)
{
    int rivals = 0;
    EACH_USE (use, before)
        rivals += read_alike(alignment, use, after);
    return rivals > 1;
}

/* Pairs readers that are unambiguous, or else, if `guessing`, takes them in order. */
static void pair_readers(Spread *spread, const Value *before, const Value *after, bool guessing)
{
    Alignment *alignment = spread->alignment;
    struct Reader {
        const Use *use;
        bool is_contested; /* remembered, since `before` may have any number of readers */
    } readers[MOST_READERS];
    int count = 0;
    EACH_USE (use, after) {
        if (count == MOST_READERS)
            return;
        readers[count++] = (struct Reader){use};
    }
    EACH_USE (use, before) {
        struct Reader *found = NULL;
        int choices = 0;
        for (int i = 0; i < count; i++)
            if (read_alike(alignment, use, readers[i].use) && !choices++)
                found = &readers[i];
        if (!guessing && choices == 1 && !found->is_contested)
            found->is_contested = has_rivals(alignment, before, found->use);
        if (found && (guessing || (choices == 1 && !found->is_contested)))
            pair_nodes(spread, use->node, found->use->node);
    }
}

/* Going backwards is never ambiguous, so it always gets ahead of going forwards. */
static void spread_pairs(Spread *spread)
{
    Alignment *alignment = spread->alignment;
    for (size_t back = 0, forth = 0, guess = 0; guess < spread->queue.count;) {
        bool goes_back = back < spread->queue.count,
             guessing = !goes_back && forth == spread->queue.count;
        Value *before = spread->queue.at[goes_back ? back++ : guessing ? guess++ : forth++];
        Value *after = alignment->values[BEFORE][before->id];
        if (!goes_back)
            pair_readers(spread, before, after, guessing);
        else if (may_pair(alignment, before->producer, after->producer))
            pair_nodes(spread, before->producer, after->producer);
    }
}

/* Weights whose fingerprint is unique in both models tie the graphs together, layer by layer. */
static void pair_weights(Spread *spread)
{
    Alignment *alignment = spread->alignment;
    typedef struct Twins {
        Value *value[SIDES];
        int count[SIDES];
    } Twins;
    Map by_sample = {.arena = alignment->arena};
    VEC(Twins *) all = {0};
    for (int side = BEFORE; side < SIDES; side++) {
        Values weights = weights_of(alignment->model[side], alignment->arena);
        EACH (weight, weights) {
            uint64_t sample = sample_of(alignment->models, (*weight)->tensor);
            void **slot = map_slot(&by_sample, &sample, sizeof sample);
            if (!*slot)
                PUSH(alignment->arena, &all, *slot = NEW(alignment->arena, Twins, 1));
            Twins *twins = *slot;
            twins->value[side] = *weight;
            twins->count[side]++;
        }
    }
    EACH (twins, all)
        if ((*twins)->count[BEFORE] == 1 && (*twins)->count[AFTER] == 1)
            pair_values(spread, (*twins)->value[BEFORE], (*twins)->value[AFTER]);
}

static void pair_interface(Spread *spread, const Graph *before, const Graph *after)
{
    Map by_name = {.arena = spread->alignment->arena};
    EACH (value, after->inputs)
        *map_name_slot(&by_name, (*value)->name) = *value;
    EACH (out, after->outputs)
        *map_name_slot(&by_name, (*out)->use.value->name) = (*out)->use.value;
    EACH (value, before->inputs)
        pair_values(spread, *value, map_get_name(&by_name, (*value)->name));
    EACH (out, before->outputs)
        pair_values(spread, (*out)->use.value, map_get_name(&by_name, (*out)->use.value->name));
    pair_graphs(spread, before, after);
}

/* Where paired nodes read results of unpaired ones, those results stand for each other. */
static void pair_boundaries(Spread *spread)
{
    Alignment *alignment = spread->alignment;
    EACH_GRAPH (graph, alignment->model[AFTER]) {
        EACH_NODE (node, graph) {
            const Node *before = alignment->nodes[AFTER][node->id];
            for (int i = 0; before && i < node->input_count; i++)
                if (input(before, i) && input(before, i)->producer && input(node, i) &&
                    input(node, i)->producer && !input(node, i)->tensor)
                    pair_values(spread, input(before, i), input(node, i));
        }
    }
    spread_pairs(spread);
}

static void pair_names(Spread *spread)
{
    Alignment *alignment = spread->alignment;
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
                    pair_values(spread, output(node, i),
                                map_get_name(&by_name, output(node, i)->name));
    spread_pairs(spread);
}

/* Nothing leads back to a node that is never read, so any operand in common will do. */
static void pair_unread(Spread *spread, Node *before)
{
    Alignment *alignment = spread->alignment;
    for (int i = 0; i < before->input_count && !is_used(output(before, 0)); i++) {
        const Value *after =
            input(before, i) ? alignment->values[BEFORE][input(before, i)->id] : NULL;
        int readers = 0;
        for (const Use *use = after ? after->uses : NULL; use && readers++ < MOST_READERS;
             use = use->next)
            if (may_pair(alignment, before, use->node) && !is_used(output(use->node, 0)))
                pair_nodes(spread, before, use->node);
    }
}

static bool is_explained(const Alignment *alignment, int side, const Value *value)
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
    bool are_sparse = !before->producer && !before->as_input && !after->producer &&
                      !after->as_input && !before->tensor && !after->tensor;
    return alignment->values[BEFORE][before->id] == after ||
           (are_sparse && equals(before->name, after->name)) ||
           (is_explained(alignment, BEFORE, before) && !is_weight(after)) ||
           (is_explained(alignment, AFTER, after) && !is_weight(before));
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

static bool same_node(Alignment *alignment, const Node *before, const Node *after)
{
    bool same = before->attrs.count == after->attrs.count;
    EACH (attr, before->attrs)
        same = same && counterpart(after, attr) &&
               same_attr(alignment, attr, counterpart(after, attr));
    for (int i = 0; same && i < MAX(before->input_count, after->input_count); i++)
        same = same_operand(alignment, input(before, i), input(after, i));
    for (int i = 0; same && i < MAX(before->output_count, after->output_count); i++)
        same = is_used(output(before, i)) && is_used(output(after, i))
                   ? alignment->values[BEFORE][output(before, i)->id] == output(after, i)
                   : !output(before, i) == !output(after, i);
    return same;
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
    Spread spread = {.alignment = alignment};
    pair_interface(&spread, alignment->model[BEFORE]->graph, alignment->model[AFTER]->graph);
    pair_weights(&spread);
    spread_pairs(&spread);
    pair_boundaries(&spread);
    pair_names(&spread);
    pair_boundaries(&spread);
    EACH_GRAPH (graph, alignment->model[BEFORE])
        EACH_NODE (node, graph)
            pair_unread(&spread, node);
    spread_pairs(&spread);
    EACH_GRAPH (graph, alignment->model[BEFORE]) {
        EACH_NODE (node, graph) {
            const Node *after = alignment->nodes[BEFORE][node->id];
            if (after && same_node(alignment, node, after))
                alignment->differs[BEFORE][node->id] = alignment->differs[AFTER][after->id] = false;
        }
    }
}
