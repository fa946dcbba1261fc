#include "survey/matmul_roles.h"

#include "model/projection.h"
#include "model/router.h"

enum { LONGEST_PATH = 64 }; /* of nodes between a projection and its attention */

const char *matmul_role_name(MatMulRole role)
{
    switch (role) {
    case NO_MATMUL_ROLE: return NULL;
    case FOR_QUERIES: return "query projection";
    case FOR_KEYS: return "key projection";
    case FOR_VALUES: return "value projection";
    case ATTENTION_OUTPUT: return "attention output projection";
    case MLP_GATE: return "MLP gate projection";
    case MLP_UP: return "MLP up projection";
    case MLP_DOWN: return "MLP down projection";
    case MOE_ROUTER: return "MoE router";
    case LM_HEAD: return "lm_head";
    default: return role & FOR_QUERIES ? "QKV projection" : "KV projection";
    }
}

/* Adds `role` to the nearest MatMuls upstream of a value. */
static void mark_matmuls(const Flow *flow, const Value *value, MatMulRole role, MatMulRole *roles,
                         int length)
{
    const Node *node = value ? value->producer : NULL;
    if (!node || roles[node->id] > FOR_QKV || (roles[node->id] & role) == role ||
        length == LONGEST_PATH || !(sources_of(flow, value) & FROM_MATMUL))
        return;
    roles[node->id] |= role;
    for (int i = 0; !op_is(node->op, IS_MATMUL | IS_ATTENTION) && i < node->input_count; i++)
        mark_matmuls(flow, input(node, i), role, roles, length + 1);
}

/* The first MatMul after an attention is its output projection. */
static const Node *next_matmul(const Value *value)
{
    const Node *node = sole_reader(value);
    for (int length = 0;
         node && !op_is(node->op, IS_MATMUL) && output(node, 0) && length < LONGEST_PATH; length++)
        node = sole_reader(output(node, 0));
    return node;
}

/* Returns the hidden size, or 0. */
static int64_t mark_attentions(const Decoder *decoder, MatMulRole *roles)
{
    int64_t hidden = 0;
    EACH (attention, decoder->attentions) {
        const Flow *flow = &decoder->flow;
        mark_matmuls(flow, attention->query, attention->key ? FOR_QUERIES : FOR_QKV, roles, 0);
        mark_matmuls(flow, attention->key, FOR_KEYS, roles, 0);
        mark_matmuls(flow, attention->value, FOR_VALUES, roles, 0);
        const Node *next =
            attention->result_node ? next_matmul(output(attention->result_node, 0)) : NULL;
        if (next) {
            roles[next->id] = ATTENTION_OUTPUT;
            hidden = MAX(hidden, view_weight(next).n);
        }
    }
    return hidden;
}

/* A gate shares its input with the up projection, whose result goes straight to their product. */
static bool is_gate(const WeightView *weight)
{
    const Node *reader = sole_reader(find_bias(weight).result);
    while (reader && reader->op == OP_Cast)
        reader = sole_reader(output(reader, 0));
    if (reader && reader->op == OP_Mul)
        return false;
    EACH_USE (use, input(weight->node, 0))
        if (use->node && use->node != weight->node && view_weight(use->node).n == weight->n)
            return true;
    return false;
}

static MatMulRole role_in_mlp(const Node *node, int64_t hidden, Arena *arena)
{
    WeightView weight = view_weight(node);
    if (!op_is(node->op, IS_MATMUL) || !is_single_matrix(&weight) || weight.n == weight.k)
        return NO_MATMUL_ROLE;
    if (chooses_experts(find_bias(&weight).result, arena, &(Nodes){0}))
        return MOE_ROUTER;
    if (weight.k == hidden)
        return is_gate(&weight) ? MLP_GATE : MLP_UP;
    return weight.n == hidden ? MLP_DOWN : NO_MATMUL_ROLE;
}

const MatMulRole *find_matmul_roles(const Model *model, const Decoder *decoder, Arena *arena)
{
    MatMulRole *roles = NEW(arena, MatMulRole, model->nodes.count);
    int64_t hidden = mark_attentions(decoder, roles);
    /* A head's MatMul is the last node with a weight; a norm after it would make it a layer's. */
    const Node *last = model->graph->last;
    while (last && !op_is(last->op, IS_MATMUL | NORMALIZES | REDUCES))
        last = last->previous;
    if (last && roles[last->id] == NO_MATMUL_ROLE)
        roles[last->id] = LM_HEAD;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (hidden && roles[node->id] == NO_MATMUL_ROLE)
                roles[node->id] = role_in_mlp(node, hidden, arena);
    return roles;
}
