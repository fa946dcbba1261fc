#include "survey/matmul_roles.h"

#include "model/projection.h"
#include "model/router.h"

enum { LONGEST_PATH = 64 }; /* of nodes between a projection and its attention, or the next one */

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

/* Of two projections, the up projection's result goes straight to their product. */
static bool is_gate(const WeightView *weight)
{
    const Node *reader = sole_reader(find_bias(weight).result);
    while (reader && reader->op == OP_Cast)
        reader = sole_reader(output(reader, 0));
    return !reader || reader->op != OP_Mul;
}

static bool is_plain_projection(const Node *node)
{
    WeightView weight = view_weight(node);
    return op_is(node->op, IS_MATMUL) && is_single_matrix(&weight);
}

/* The projections that an MLP's hidden activations are made of. */
typedef struct Upstream {
    Node *projections[2];
    int count, steps;
} Upstream;

/* False if any other activation has a part in the value, or it is not made element by element. */
static bool find_projections(const Decoder *decoder, const Value *value, Upstream *found)
{
    Node *node = value->producer;
    if (!node || ++found->steps > LONGEST_PATH)
        return false;
    if (is_plain_projection(node)) {
        if (node == found->projections[0] || node == found->projections[1])
            return true;
        if (found->count == (int)COUNT(found->projections))
            return false;
        found->projections[found->count++] = node;
        return true;
    }
    bool is_of_first_input = op_is(node->op, MAPS | RESHAPES | NORMALIZES | REDUCES) ||
                             node->op == OP_Split || node->op == OP_Slice;
    if (!is_of_first_input && !op_is(node->op, BROADCASTS))
        return false;
    for (int i = 0; i < (is_of_first_input ? 1 : node->input_count); i++)
        if (is_activation(decoder, input(node, i)) &&
            !find_projections(decoder, input(node, i), found))
            return false;
    return true;
}

/* An MLP leaves the hidden size and comes back to it. Gate and up may be one projection. */
static void mark_mlp(const Decoder *decoder, const Node *down, int64_t hidden, MatMulRole *roles)
{
    WeightView weight = view_weight(down);
    Upstream found = {0};
    if (weight.n != hidden || !find_projections(decoder, input(down, 0), &found) || !found.count)
        return;
    for (int i = 0; i < found.count; i++) {
        WeightView up = view_weight(found.projections[i]);
        if (roles[up.node->id] != NO_MATMUL_ROLE || up.k != hidden ||
            (up.n != weight.k && up.n != 2 * weight.k))
            return;
    }
    roles[down->id] = MLP_DOWN;
    for (int i = 0; i < found.count; i++) {
        WeightView up = view_weight(found.projections[i]);
        roles[up.node->id] = found.count == 2 && is_gate(&up) ? MLP_GATE : MLP_UP;
    }
}

/* A head's MatMul is the last node with a weight; a norm after it would make it a layer's. A merged
 * decoder has one in each branch. */
static void mark_head(const Graph *graph, MatMulRole *roles)
{
    for (const Node *node = graph->last; node; node = node->previous) {
        if (op_is(node->op, IS_MATMUL | NORMALIZES | REDUCES)) {
            if (roles[node->id] == NO_MATMUL_ROLE)
                roles[node->id] = LM_HEAD;
            return;
        }
        if (node->op != OP_If || !is_graph_output(output(node, 0)))
            continue;
        for (const Graph *branch = graph; branch; branch = graph_after(branch))
            if (branch->owner == node)
                mark_head(branch, roles);
    }
}

const MatMulRole *find_matmul_roles(const Model *model, const Decoder *decoder, Arena *arena)
{
    MatMulRole *roles = NEW(arena, MatMulRole, model->nodes.count);
    int64_t hidden = mark_attentions(decoder, roles);
    mark_head(model->graph, roles);
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (!hidden || roles[node->id] != NO_MATMUL_ROLE || !is_plain_projection(node))
                continue;
            WeightView weight = view_weight(node);
            if (chooses_experts(find_bias(&weight).result, arena, &(Nodes){0}))
                roles[node->id] = MOE_ROUTER;
            else
                mark_mlp(decoder, node, hidden, roles);
        }
    }
    return roles;
}
