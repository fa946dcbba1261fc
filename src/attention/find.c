/* Attention that is spelt out is found from its Softmax. One walk goes up to the query @ key
 * MatMul and collects the scale, softcap, masks and sinks on the way. Another goes down to the
 * probabilities @ value MatMul. A node that neither walk understands does not end it: it becomes
 * the attention's obstacle, so that passes can say why they left it. */
#include "attention/find.h"

#include "model/casts.h"
#include "shapes/call.h"

#include <math.h>

/* How far from a Softmax the two MatMuls may be. */
enum { LONGEST_PATH = 32 };

typedef struct Walk {
    Arena *arena;
    const Flow *flow;
    Attention *attention;
    double factor; /* by which the scores are multiplied between here and the Softmax */
} Walk;

/* The first obstacle is the one that is reported. */
static void note_first(const Walk *walk, const char **obstacle, const Node *node, const char *what)
{
    if (!*obstacle)
        *obstacle = arena_printf(walk->arena, "%s '%s' %s", node->type, node_label(node), what);
}

static void note_obstacle(const Walk *walk, const Node *node, const char *what)
{
    note_first(walk, &walk->attention->obstacle, node, what);
    note_first(walk, &walk->attention->obstacle_to_biases, node, what);
}

/* Scores come from a MatMul, and masks never do. */
static bool is_scores(const Walk *walk, const Value *value)
{
    return sources_of(walk->flow, value) & FROM_MATMUL;
}

static void add_mask(Walk *walk, const Node *node, MaskTerm term)
{
    Attention *attention = walk->attention;
    bool is_computed = is_scores(walk, term.mask);
    term.weight = walk->factor;
    PUSH(walk->arena, &attention->biases, term);
    if (is_computed)
        note_first(walk, &attention->obstacle, node,
                   "adds a bias that is computed from activations to the attention scores");
    if (attention->softcap != 0)
        note_obstacle(walk, node, "masks the attention scores before the softcap");
    else if (!is_computed)
        PUSH(walk->arena, &attention->masks, term);
}

/* Whether a score of this value gets no weight. */
static bool is_hiding_constant(const Walk *walk, const Value *value)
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
           int_list_of((Call){.node = maximum}, "axes", 1, &axes) && axes.count == 1 &&
           (axes.at[0] == -1 || axes.at[0] == input(node, 0)->type.rank - 1);
}

/* Whether the walk up has met a softcap, which thus applies after the current node. */
static bool is_capped_later(const Walk *walk)
{
    return walk->attention->softcap != 0;
}

static bool is_masked_later(const Walk *walk)
{
    return walk->attention->biases.count > 0;
}

/* scores * c and scores / c, for a positive constant. */
static bool step_over_scale(Walk *walk, const Node *node, int at)
{
    double number;
    if (!scalar_of(input(node, 1 - at), &number) || !(number > 0) ||
        (node->op == OP_Div && at != 0))
        return false;
    walk->factor *= node->op == OP_Mul ? number : 1 / number;
    return true;
}

/* Where(mask, scores, -inf) and Where(mask, -inf, scores). */
static bool step_over_where(Walk *walk, const Node *node, int at)
{
    enum { CONDITION, IF_TRUE, IF_FALSE };
    const Value *other = input(node, at == IF_TRUE ? IF_FALSE : IF_TRUE);
    MaskTerm term = {.mask = input(node, CONDITION),
                     .use = at == IF_TRUE ? MASK_KEEPS : MASK_HIDES,
                     .scores = input(node, at)};
    bool is_constant = scalar_of(other, &term.fill);
    add_mask(walk, node, term);
    return at != CONDITION && is_constant && is_hiding_constant(walk, other);
}

/* Concat(scores, sinks). Whatever came after it would apply to the sinks too, so nothing may. */
static bool step_over_sinks(Walk *walk, const Node *node, int at)
{
    if (at != 0 || node->input_count != 2 || walk->attention->sinks || is_masked_later(walk) ||
        is_capped_later(walk) || walk->factor != 1 || is_scores(walk, input(node, 1)))
        return false;
    walk->attention->sinks = input(node, 1);
    return true;
}

/* Accounts for a node on the way up from the Softmax, whose operand `at` holds the scores. False
 * if it is not understood. */
static bool step_up(Walk *walk, const Node *node, int at)
{
    switch (node->op) {
    case OP_Mul:
    case OP_Div: return step_over_scale(walk, node, at);
    case OP_Tanh:
        /* c * tanh(s * x) is a softcap of c on scores with a scale of c * s. */
        if (is_capped_later(walk))
            return false;
        walk->attention->softcap = walk->factor;
        return true;
    case OP_Add:
        add_mask(
            walk, node,
            (MaskTerm){.mask = input(node, 1 - at), .use = MASK_ADDS, .scores = input(node, at)});
        return true;
    case OP_Where: return step_over_where(walk, node, at);
    case OP_Max:
        /* Max(scores, lowest) only lifts masked scores from -inf, and they stay masked. */
        return node->input_count == 2 && is_hiding_constant(walk, input(node, 1 - at)) &&
               !is_capped_later(walk);
    case OP_Sub:
        if (at != 0 || is_capped_later(walk) || is_masked_later(walk) || !subtracts_maximum(node))
            return false;
        PUSH(walk->arena, &walk->attention->scores, input(node, 1));
        return true;
    case OP_Concat: return step_over_sinks(walk, node, at);
    default: return at == 0 && (node->op == OP_Cast || op_is(node->op, RESHAPES));
    }
}

/* False if the Softmax is no attention: its scores are not a MatMul of two activations. */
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
                note_obstacle(walk, node,
                              "computes the attention scores, and only MatMul is supported there");
            return sources_of(walk->flow, attention->query) &&
                   sources_of(walk->flow, attention->key);
        }
        int at = 0;
        while (at < node->input_count && !is_scores(walk, input(node, at)))
            at++;
        if (at == node->input_count)
            return false;
        if (!step_up(walk, node, at))
            note_obstacle(
                walk, node,
                "changes the attention scores by something other than a scale, softcap or mask");
        scores = input(node, at);
    }
    return false;
}

/* Where(IsNaN(p), 0, p), which only affects rows that are wholly masked. */
static Node *find_nan_guard(Value *probabilities)
{
    EACH_USE (use, probabilities) {
        Node *where = use->node;
        if (!where || where->op != OP_Where || use_index(use) != 2)
            continue;
        const Node *test = made_by(input(where, 0), OP_IsNaN);
        if (test && before_casts(input(test, 0)) == before_casts(probabilities) &&
            scalar_is(input(where, 1), 0))
            return where;
    }
    return NULL;
}

/* The earliest node that reads the elements of a value, or NULL. */
static Node *first_reader(const Value *value)
{
    Node *first = NULL;
    EACH_USE (use, value)
        if (use->node && use->node->output_count && output(use->node, 0) &&
            !op_is(use->node->op, READS_SHAPE_ONLY) && use->node->op != OP_IsNaN &&
            (!first || use->node->order < first->order))
            first = use->node;
    return first;
}

/* A Slice drops the sinks' column. That it drops nothing else is checked once shapes are known. */
static bool keeps_probabilities(const Attention *attention, const Node *node)
{
    return node->op == OP_Cast || op_is(node->op, RESHAPES) ||
           (node->op == OP_Slice && attention->sinks);
}

/* Adds the values from `value` back to its source past Casts and reshapes. Returns that source. */
static Value *follow_gate(const Walk *walk, Values *gate, Value *value)
{
    const Value *source = uncast(value);
    for (; value != source; value = input(value->producer, 0))
        PUSH(walk->arena, gate, value);
    PUSH(walk->arena, gate, value);
    return value;
}

/* The shapes are checked once they are known. */
static void find_sink_gate(const Walk *walk)
{
    Attention *attention = walk->attention;
    Value *result = output(attention->result_node, 0);
    const Node *mul = sole_reader(result);
    if (attention->sinks || !mul || mul->op != OP_Mul)
        return;
    Values gate = {0};
    PUSH(walk->arena, &gate, output(mul, 0));
    Value *factor = input(mul, input(mul, 0) == result ? 1 : 0);
    const Node *sigmoid = made_by(follow_gate(walk, &gate, factor), OP_Sigmoid);
    const Node *sub = sigmoid ? made_by(follow_gate(walk, &gate, input(sigmoid, 0)), OP_Sub) : NULL;
    const Node *sum =
        sub ? made_by(follow_gate(walk, &gate, input(sub, 0)), OP_ReduceLogSumExp) : NULL;
    if (!sum || is_scores(walk, input(sub, 1)) ||
        before_casts(input(sum, 0)) != before_casts(input(attention->node, 0)))
        return;
    attention->gate = gate;
    attention->sinks = input(sub, 1);
    for (Value *scores = input(sum, 0); made_by(scores, OP_Cast);
         scores = input(scores->producer, 0))
        PUSH(walk->arena, &attention->scores, scores);
}

static void walk_down(Walk *walk)
{
    Attention *attention = walk->attention;
    Value *probabilities = output(attention->node, 0);
    for (int length = 0; length < LONGEST_PATH; length++) {
        PUSH(walk->arena, &attention->scores, probabilities);
        Node *guard = find_nan_guard(probabilities);
        Node *node = guard ? guard : first_reader(probabilities);
        if (!node)
            break;
        if (guard) {
            PUSH(walk->arena, &attention->scores, input(guard, 0));
            attention->zeroes_nan = true;
        } else if (node->op == OP_MatMul && input(node, 0) == probabilities) {
            attention->result_node = node;
            attention->value = input(node, 1);
            find_sink_gate(walk);
            return;
        } else if (input(node, 0) != probabilities || !keeps_probabilities(attention, node)) {
            note_obstacle(walk, node, "changes the attention weights");
        }
        probabilities = output(node, 0);
    }
    note_obstacle(walk, attention->node, "is not followed by a MatMul with V");
}

/* Whether a MultiHeadAttention has nothing but what the standard Attention has too. */
static bool is_plain_mha(const Node *node)
{
    return node->op == OP_MultiHeadAttention && input(node, MHA_VALUE) && !input(node, MHA_BIAS) &&
           !input(node, MHA_PADDING_MASK) && !input(node, MHA_PAST_LENGTH) &&
           !input(node, MHA_CACHE_INDIRECTION) && !attr_int(node, "unidirectional", 0);
}

/* Every fused attention operator is listed, but only those two have no obstacle. */
static void read_fused(Walk *walk)
{
    enum { QK_MATMUL_OUTPUT = 3 };
    Attention *attention = walk->attention;
    Node *node = attention->node;
    attention->result_node = node;
    attention->query = input(node, 0);
    attention->key = input(node, 1);
    /* Without an input of their own, the values are packed with the queries. */
    attention->value = input(node, 2) ? input(node, 2) : input(node, 0);
    attention->scale = attr_float(node, "scale", NAN);
    Value *mask = named_op(node) == OP_Attention ? input(node, ATTENTION_MASK) : NULL;
    int past = ATTENTION_PAST_KEY;
    if (node->op == OP_MultiHeadAttention) {
        mask = input(node, MHA_ATTENTION_BIAS);
        past = MHA_PAST_KEY;
        attention->scale = attention->scale == 0 ? NAN : attention->scale;
    }
    if (node->op == OP_Attention || node->op == OP_MultiHeadAttention) {
        attention->past_key = input(node, past);
        attention->past_value = input(node, past + 1);
    }
    if (mask)
        add_mask(
            walk, node,
            (MaskTerm){.mask = mask, .use = mask->type.dtype == BOOL ? MASK_KEEPS : MASK_ADDS});
    attention->softcap = attr_float(node, "softcap", 0);
    if (node->opacity)
        note_obstacle(walk, node,
                      arena_printf(walk->arena, "is not understood: %s", node->opacity));
    else if (node->op != OP_Attention && !is_plain_mha(node))
        note_obstacle(walk, node, "is fused already, and is not converted");
    else if (node->op == OP_Attention && input(node, ATTENTION_NONPAD_KV_SEQLEN))
        note_obstacle(walk, node, "reads a KV cache of fixed length");
    else if (is_used(output(node, QK_MATMUL_OUTPUT)))
        note_obstacle(walk, node, "also outputs its attention scores");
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
