/* A taint analysis in two walks. A value is tainted if its elements for padding tokens may change
 * when the attentions are fused.
 *
 * The first walk goes forwards from the attentions' results, and notes each node's Effect on the
 * taint. After an attention, the MLP passes it on, `x * attention_mask` clears it, and a Conv along
 * the sequence spreads it to real tokens. The second walk goes backwards from each node that
 * spreads it, and names that node as the mixer of all that its taint came from.
 *
 * Three things act across tokens and still do no harm: an attention that hides padding, the routing
 * of a mixture of experts, and taking only the last tokens. */
#include "attention/mixing.h"

#include "attention/padding.h"
#include "attention/token_axes.h"
#include "base/text.h"
#include "eval/evaluate.h"
#include "shapes/call.h"
#include "shapes/infer.h"

typedef struct Taint {
    bool is_tainted;
    bool is_expert_choice; /* computed only from which experts the tokens chose */
    bool is_dispatched;    /* holds the tokens that one expert got */
    bool is_tail;          /* holds the last tokens only, so no longer in line with other values */
    bool ends_in_features; /* where the shape does not tell: the last axis holds no tokens */
} Taint;

typedef enum Effect {
    UNTOUCHED,  /* it reads no tainted elements */
    PASSES_ON,  /* its results are tainted, for padding only */
    TAKES_TAIL, /* the same, and they hold only the last tokens */
    CLEARS,     /* it masks padding, so its results are not tainted */
    SPREADS,    /* it may carry the taint into real tokens: it is a mixer */
} Effect;

typedef struct Walk {
    const Decoder *decoder;
    Taint *taints;    /* by value id */
    Effect *effects;  /* by node id */
    bool *is_guarded; /* by node id: part of an attention that keeps padding from real tokens */
    const Attention **attention_at; /* by the id of each of its MatMuls, or of its fused node */
} Walk;

static Taint taint_of(const Walk *walk, const Value *value)
{
    return value ? walk->taints[value->id] : (Taint){0};
}

/* Whether an operand is tainted, and the node moves or combines tokens in it. */
static bool crosses_tokens(const Walk *walk, const Node *node, int index)
{
    Taint taint = taint_of(walk, input(node, index));
    return taint.is_tainted &&
           acts_across_tokens(walk->decoder, node, index, taint.ends_in_features);
}

/* x * is_real, Where(is_real, x, 0) and Where(is_padding, 0, x). */
static bool masks_padding(const Walk *walk, const Node *node)
{
    if (node->op == OP_Mul)
        return marks_padding(walk->decoder, input(node, 0), false) ||
               marks_padding(walk->decoder, input(node, 1), false);
    if (node->op != OP_Where)
        return false;
    bool first_is_tainted = taint_of(walk, input(node, 1)).is_tainted;
    bool second_is_tainted = taint_of(walk, input(node, 2)).is_tainted;
    return first_is_tainted != second_is_tainted &&
           marks_padding(walk->decoder, input(node, 0), second_is_tainted);
}

static bool comes_from_nonzero(const Value *indices)
{
    while (indices->producer && only_moves(indices->producer->op))
        indices = input(indices->producer, 0);
    return made_by(indices, OP_NonZero);
}

static bool gathers(Op op)
{
    return op == OP_Gather || op == OP_GatherElements || op == OP_GatherND;
}

static bool scatters(Op op)
{
    return op == OP_ScatterElements || op == OP_ScatterND;
}

/* Whether the node takes tokens to an expert or back, by their choices or by a boolean index. */
static bool dispatches(const Walk *walk, const Node *node)
{
    return (gathers(node->op) || scatters(node->op)) &&
           (taint_of(walk, input(node, 1)).is_tainted || comes_from_nonzero(input(node, 1)));
}

/* A mixture of experts sorts and counts the tokens' choices, and sends each token to its experts
 * and back. Indices from the mask likewise move whole tokens, and know which are padding. */
static bool routes_tokens(const Walk *walk, const Node *node, Taint operands)
{
    const Flow *flow = &walk->decoder->flow;
    if (gathers(node->op) || scatters(node->op))
        return operands.is_expert_choice || dispatches(walk, node) ||
               sources_of(flow, input(node, 1)) & sources_of(flow, walk->decoder->interface->mask);
    switch (node->op) {
    case OP_Slice:
    case OP_Split: /* whose sizes stand where a Slice has its starts */
        return operands.is_expert_choice || operands.is_dispatched ||
               taint_of(walk, input(node, SLICE_STARTS)).is_expert_choice ||
               taint_of(walk, input(node, SLICE_ENDS)).is_expert_choice;
    case OP_NonZero:
    case OP_TopK: return operands.is_expert_choice;
    default: return op_is(node->op, REDUCES) && operands.is_expert_choice;
    }
}

/* x[:, -n:] and x[:, -1], as for the last token's logits or a window's cache. */
static bool takes_tail(const Node *node)
{
    Call call = {.node = node};
    Ints ends, steps;
    if (node->op == OP_Gather)
        return scalar_is(input(node, 1), -1);
    return node->op == OP_Slice && int_list_of(call, "ends", SLICE_ENDS, &ends) &&
           ends.count == 1 && ends.at[0] >= INT32_MAX &&
           int_list_of(call, "steps", SLICE_STEPS, &steps) && (!steps.count || steps.at[0] == 1);
}

/* Whether the node brings a tail together with other tokens. */
static bool rejoins_tail(const Walk *walk, const Node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (is_activation(walk->decoder, input(node, i)) && !taint_of(walk, input(node, i)).is_tail)
            return true;
    return node->op == OP_Concat || node->op == OP_Pad || node->op == OP_Expand ||
           node->op == OP_Tile;
}

static bool only_shape_is_read(const Node *node)
{
    for (int i = 0; i < node->output_count; i++)
        for (const Use *use = output(node, i) ? output(node, i)->uses : NULL; use; use = use->next)
            if (!use->node || !op_is(use->node->op, READS_SHAPE_ONLY))
                return false;
    return true;
}

/* `operands` is the merged taint of all that the node reads. */
static Effect effect_of(const Walk *walk, const Node *node, Taint operands)
{
    if (!operands.is_tainted || op_is(node->op, READS_SHAPE_ONLY) || only_shape_is_read(node) ||
        (node->op == OP_CastLike && !taint_of(walk, input(node, 0)).is_tainted))
        return UNTOUCHED;
    if (walk->is_guarded[node->id])
        return PASSES_ON;
    if (has_subgraphs(node) || (operands.is_tail && rejoins_tail(walk, node)))
        return SPREADS;
    if (masks_padding(walk, node))
        return CLEARS;
    for (int i = 0; i < node->input_count; i++)
        if (crosses_tokens(walk, node, i) && !routes_tokens(walk, node, operands))
            return takes_tail(node) ? TAKES_TAIL : SPREADS;
    return PASSES_ON;
}

typedef struct TaintMerge {
    const Walk *walk;
    Taint taint;
} TaintMerge;

static void merge_operand(Value *value, void *context)
{
    TaintMerge *merge = context;
    Taint taint = taint_of(merge->walk, value);
    if (!taint.is_tainted)
        return;
    Taint *merged = &merge->taint;
    merged->is_tainted = true;
    merged->is_expert_choice = merged->is_expert_choice && taint.is_expert_choice;
    merged->is_dispatched = merged->is_dispatched && taint.is_dispatched;
    merged->ends_in_features = merged->ends_in_features && taint.ends_in_features;
    merged->is_tail = merged->is_tail || taint.is_tail;
}

/* The result is a tail if any tainted operand is. Its other properties must hold for all. */
static Taint taint_of_operands(const Walk *walk, const Node *node)
{
    TaintMerge merge = {
        .walk = walk,
        .taint = {.is_expert_choice = true, .is_dispatched = true, .ends_in_features = true}};
    each_dependency(node, merge_operand, &merge);
    return merge.taint;
}

/* Whether the attention keeps tainted keys and values from real tokens. A GroupQueryAttention that
 * came with the model has its padding on the right, where no real token looks. */
static bool guards_real_tokens(const Walk *walk, const Attention *attention)
{
    const Node *node = attention->node;
    const Value *keys = attention->key ? attention->key : attention->query;
    if (!taint_of(walk, keys).is_tainted && !taint_of(walk, attention->value).is_tainted)
        return true;
    if (node->op == OP_GroupQueryAttention)
        return attr_int(node, "causal", 1);
    return hides_padding(walk->decoder, attention);
}

/* Called at each of the two MatMuls, since the values may be computed after the first. */
static void guard_attention(Walk *walk, const Attention *attention)
{
    bool guards = guards_real_tokens(walk, attention);
    EACH (value, attention->scores)
        if ((*value)->producer)
            walk->is_guarded[(*value)->producer->id] = guards;
    EACH (value, attention->gate)
        walk->is_guarded[(*value)->producer->id] = guards;
    if (attention->result_node)
        walk->is_guarded[attention->result_node->id] = guards;
}

/* Whether the result is indices of the largest scores, as a router's choice of experts is. */
static bool gives_choice(const Node *node, int result)
{
    enum { TOP_K_INDICES = 1 };
    return (node->op == OP_TopK && result == TOP_K_INDICES) || equals(node->type, "ArgMax");
}

static void visit(Walk *walk, const Node *node)
{
    const Attention *attention = walk->attention_at[node->id];
    if (attention)
        guard_attention(walk, attention);
    Taint operands = taint_of_operands(walk, node);
    Effect effect = effect_of(walk, node, operands);
    walk->effects[node->id] = effect;

    /* This is where taint comes from. */
    bool ends_attention = attention && node == attention->result_node;
    if (!ends_attention && (effect == UNTOUCHED || effect == CLEARS))
        return;
    for (int i = 0; i < node->output_count; i++) {
        const Value *result = output(node, i);
        if (!result)
            continue;
        Taint taint = ends_attention ? (Taint){.is_tainted = true} : operands;
        if (gives_choice(node, i))
            taint.is_expert_choice = true;
        if (dispatches(walk, node))
            taint.is_dispatched = gathers(node->op);
        taint.is_tail = effect == TAKES_TAIL || (taint.is_tail && effect != SPREADS);
        taint.ends_in_features =
            ends_attention || result_ends_in_features(node, result, taint.ends_in_features);
        walk->taints[result->id] = taint;
    }
}

/* One step of the backward walk: it passes a node's mixer on to those that tainted it. */
typedef struct Blame {
    const Walk *walk;
    const Node **mixers; /* by node id */
    const Node *mixer;
} Blame;

static void blame_operand(Value *value, void *context)
{
    const Blame *blame = context;
    if (taint_of(blame->walk, value).is_tainted)
        blame->mixers[value->producer->id] = blame->mixer;
}

const Node *const *find_token_mixers(const Decoder *decoder, Arena *arena)
{
    const Graph *graph = decoder->interface->mask->graph;
    size_t node_count = graph->model->nodes.count;
    Arena scratch = {0};
    Walk walk = {.decoder = decoder,
                 .taints = NEW(&scratch, Taint, graph->model->value_count),
                 .effects = NEW(&scratch, Effect, node_count),
                 .is_guarded = NEW(&scratch, bool, node_count),
                 .attention_at = NEW(&scratch, const Attention *, node_count)};
    EACH (attention, decoder->attentions) {
        if (attention->qk_matmul)
            walk.attention_at[attention->qk_matmul->id] = attention;
        if (attention->result_node)
            walk.attention_at[attention->result_node->id] = attention;
    }
    EACH_NODE (node, graph)
        visit(&walk, node);

    const Node **mixers = NEW(arena, const Node *, node_count);
    for (const Node *node = graph->last; node; node = node->previous) {
        Effect effect = walk.effects[node->id];
        Blame blame = {
            .walk = &walk, .mixers = mixers, .mixer = effect == SPREADS ? node : mixers[node->id]};
        if (blame.mixer && effect != UNTOUCHED && effect != CLEARS)
            each_dependency(node, blame_operand, &blame);
    }
    arena_free(&scratch);
    return mixers;
}
