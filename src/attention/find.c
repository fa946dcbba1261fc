#include "attention/find.h"

#include "shapes/call.h"

#include <math.h>

/* How far from a Softmax the two products may be. */
enum { LONGEST_PATH = 32 };

typedef struct Walk {
    Arena *arena;
    const Flow *flow;
    Attention *attention;
    double factor; /* by which the scores are multiplied from here on */
} Walk;

static void block(const Walk *walk, const Node *node, const char *what)
{
    if (!walk->attention->obstacle)
        walk->attention->obstacle =
            arena_printf(walk->arena, "%s '%s' %s", node->type, node_label(node), what);
}

static bool is_scores(const Walk *walk, const Value *value)
{
    return sources_of(walk->flow, value) & FROM_MATMUL;
}

static void add_mask(Walk *walk, const Node *node, Value *mask, MaskUse use, const Value *scores)
{
    if (is_scores(walk, mask))
        block(walk, node, "gives the scores a bias that is computed from activations");
    else if (walk->attention->softcap != 0)
        block(walk, node, "masks the scores before they are capped");
    else
        PUSH(walk->arena, &walk->attention->masks,
             (MaskTerm){.mask = mask, .use = use, .weight = walk->factor, .scores = scores});
}

static bool hides(const Walk *walk, const Value *value)
{
    double score;
    return scalar_of(value, &score) && score * walk->factor <= HIDDEN_SCORE;
}

/* x - max(x), which a softmax does not notice. */
static bool subtracts_maximum(const Node *node)
{
    const Node *maximum = made_by(input(node, 1), OP_ReduceMax);
    Ints axes;
    return maximum && input(maximum, 0) == input(node, 0) && attr_int(maximum, "keepdims", 1) &&
           list_of((Call){.node = maximum}, "axes", 1, &axes) && axes.count == 1 &&
           (axes.at[0] == -1 || axes.at[0] == input(node, 0)->type.rank - 1);
}

/* Accounts for a node on the way up from the Softmax, whose operand `at` holds the scores. */
static bool step_up(Walk *walk, const Node *node, int at)
{
    Attention *attention = walk->attention;
    Value *scores = input(node, at), *other = at < 2 ? input(node, 1 - at) : NULL;
    double number;
    switch (node->op) {
    case OP_Mul:
    case OP_Div:
        if (!scalar_of(other, &number) || !(number > 0) || (node->op == OP_Div && at != 0))
            return false;
        walk->factor *= node->op == OP_Mul ? number : 1 / number;
        return true;
    case OP_Tanh:
        if (attention->softcap != 0)
            return false;
        attention->softcap = walk->factor; /* c tanh(s x) is a cap of c on a scale of c s */
        return true;
    case OP_Add: add_mask(walk, node, other, MASK_ADDS, scores); return true;
    case OP_Where:
        add_mask(walk, node, input(node, 0), at == 1 ? MASK_KEEPS : MASK_HIDES, scores);
        return at > 0 && hides(walk, input(node, 3 - at));
    case OP_Max: return node->input_count == 2 && hides(walk, other) && attention->softcap == 0;
    case OP_Sub:
        if (at != 0 || attention->softcap != 0 || attention->masks.count ||
            !subtracts_maximum(node))
            return false;
        PUSH(walk->arena, &attention->scores, input(node, 1));
        return true;
    case OP_Concat:
        if (at != 0 || node->input_count != 2 || attention->sinks || attention->masks.count ||
            attention->softcap != 0 || walk->factor != 1 || is_scores(walk, other))
            return false;
        attention->sinks = other;
        return true;
    default: return at == 0 && (node->op == OP_Cast || op_is(node->op, RESHAPES));
    }
}

/* False if the Softmax is no attention: its scores are not a product of two activations. */
static bool walk_up(Walk *walk)
{
    Attention *attention = walk->attention;
    Value *scores = input(attention->node, 0);
    for (int length = 0; scores->producer && length < LONGEST_PATH; length++) {
        Node *node = scores->producer;
        PUSH(walk->arena, &attention->scores, scores);
        if (op_is(node->op, IS_MATMUL)) {
            attention->qk_matmul = node;
            attention->query = input(node, 0);
            attention->key = input(node, 1);
            attention->scale = walk->factor;
            if (node->op != OP_MatMul)
                block(walk, node, "computes the scores, and only MatMul is understood there");
            return sources_of(walk->flow, attention->query) &&
                   sources_of(walk->flow, attention->key);
        }
        int at = 0;
        while (at < node->input_count && !is_scores(walk, input(node, at)))
            at++;
        if (at == node->input_count)
            return false;
        if (!step_up(walk, node, at))
            block(walk, node, "changes the scores in a way that is no scale, cap or mask");
        scores = input(node, at);
    }
    return false;
}

/* where(isnan(p), 0, p), which only affects rows that are wholly masked. */
static Node *nan_guard(const Value *weights)
{
    EACH_USE (use, weights) {
        Node *where = use->node;
        double fill;
        if (!where || where->op != OP_Where || use_index(use) != 2)
            continue;
        const Node *test = made_by(input(where, 0), OP_IsNaN);
        if (test && input(test, 0) == weights && scalar_of(input(where, 1), &fill) && fill == 0)
            return where;
    }
    return NULL;
}

static Node *first_reader(const Value *value)
{
    Node *first = NULL;
    EACH_USE (use, value)
        if (use->node && use->node->output_count && output(use->node, 0) &&
            !op_is(use->node->op, READS_SHAPE_ONLY) && (!first || use->node->order < first->order))
            first = use->node;
    return first;
}

static void walk_down(Walk *walk)
{
    Attention *attention = walk->attention;
    Value *weights = output(attention->node, 0);
    for (int length = 0; length < LONGEST_PATH; length++) {
        PUSH(walk->arena, &attention->scores, weights);
        Node *guard = nan_guard(weights), *node = guard ? guard : first_reader(weights);
        if (!node)
            break;
        if (guard) {
            PUSH(walk->arena, &attention->scores, input(guard, 0));
        } else if (node->op == OP_MatMul && input(node, 0) == weights) {
            attention->result_node = node;
            attention->value = input(node, 1);
            return;
        } else if (input(node, 0) != weights ||
                   !(node->op == OP_Cast || op_is(node->op, RESHAPES) ||
                     (node->op == OP_Slice && attention->sinks))) {
            block(walk, node, "changes the attention weights");
        }
        weights = output(node, 0);
    }
    block(walk, attention->node, "does not weigh values with a MatMul");
}

static void read_fused(Walk *walk)
{
    Attention *attention = walk->attention;
    Node *node = attention->result_node = attention->node;
    attention->query = input(node, 0);
    attention->key = input(node, 1);
    attention->value = input(node, 2) ? input(node, 2) : input(node, 0);
    attention->scale = attr_float(node, "scale", NAN);
    Value *mask = named_op(node) == OP_Attention ? input(node, ATTENTION_MASK) : NULL;
    if (mask)
        add_mask(walk, node, mask, mask->type.dtype == BOOL ? MASK_KEEPS : MASK_ADDS, NULL);
    attention->softcap = attr_float(node, "softcap", 0);
    if (node->opacity)
        block(walk, node, arena_printf(walk->arena, "is not understood: %s", node->opacity));
    else if (node->op != OP_Attention)
        block(walk, node, "is fused already, and is not converted");
    else if (input(node, ATTENTION_LENGTHS))
        block(walk, node, "reads a cache of fixed length");
    else if (is_used(output(node, 3)))
        block(walk, node, "also gives its scores");
}

Attentions find_attentions(const Model *model, const Flow *flow, Arena *arena)
{
    Attentions found = {0};
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            Attention attention = {.node = node};
            Walk walk = {.arena = arena, .flow = flow, .attention = &attention, .factor = 1};
            if (op_is(named_op(node), IS_ATTENTION) && input(node, 0) && output(node, 0))
                read_fused(&walk);
            else if (node->op == OP_Softmax && walk_up(&walk))
                walk_down(&walk);
            else
                continue;
            PUSH(arena, &found, attention);
        }
    }
    return found;
}
