#include "survey/inventory.h"

#include "attention/decoder.h"
#include "model/weight.h"

enum { LONGEST_PATH = 64 }; /* of nodes between a projection and its attention */
enum { LONGEST_CHAIN = 4 }; /* of nodes between a weight and the one that applies it */

/* A set has a bit for each role. */
typedef unsigned RoleSet;
#define ONLY(role) (1U << (role))

const char *weight_role_name(WeightRole role)
{
    static const char *const names[WEIGHT_ROLES] = {
        [EMBEDDING] = "embedding", [ATTENTION] = "attention", [FEED_FORWARD] = "feed-forward",
        [HEAD] = "head",           [ROTARY_TABLE] = "rotary", [VECTOR] = "norms and biases",
        [OTHER_WEIGHT] = "other",
    };
    return names[role];
}

/* Gives `role` to the nearest MatMuls upstream of a value. */
static void mark_matmuls(const Flow *flow, const Value *value, WeightRole role, WeightRole *roles,
                         int length)
{
    const Node *node = value ? value->producer : NULL;
    if (!node || roles[node->id] != OTHER_WEIGHT || length == LONGEST_PATH ||
        !(sources_of(flow, value) & FROM_MATMUL))
        return;
    roles[node->id] = role;
    for (int i = 0; !op_is(node->op, IS_MATMUL | IS_ATTENTION) && i < node->input_count; i++)
        mark_matmuls(flow, input(node, i), role, roles, length + 1);
}

/* The first MatMul after an attention is its output projection. */
static void mark_next_matmul(const Value *value, WeightRole *roles)
{
    const Node *node = sole_reader(value);
    for (int length = 0;
         node && !op_is(node->op, IS_MATMUL) && output(node, 0) && length < LONGEST_PATH; length++)
        node = sole_reader(output(node, 0));
    if (node)
        roles[node->id] = ATTENTION;
}

/* The roles of the MatMuls' weights, by node id. */
static WeightRole *matmul_roles(const Model *model, const Decoder *decoder, Arena *arena)
{
    WeightRole *roles = NEW(arena, WeightRole, model->nodes.count);
    for (size_t id = 0; id < model->nodes.count; id++)
        roles[id] = OTHER_WEIGHT;
    EACH (attention, decoder->attentions) {
        const Value *operands[] = {attention->query, attention->key, attention->value};
        for (size_t i = 0; i < COUNT(operands); i++)
            mark_matmuls(&decoder->flow, operands[i], ATTENTION, roles, 0);
        if (attention->result_node)
            mark_next_matmul(output(attention->result_node, 0), roles);
    }
    /* A head's MatMul is the last node with a weight; a norm after it would make it a layer's. */
    const Node *last = model->graph->last;
    while (last && !op_is(last->op, IS_MATMUL | NORMALIZES | REDUCES))
        last = last->previous;
    if (last && roles[last->id] == OTHER_WEIGHT)
        roles[last->id] = HEAD;
    return roles;
}

/* Whether a node applies RoPE, or computes something from the positions but not the tokens. */
static bool serves_rope(const Decoder *decoder, const Node *node)
{
    if (node->op == OP_RotaryEmbedding || node->op == OP_MsRotaryEmbedding ||
        node->op == OP_GroupQueryAttention)
        return true;
    const Flow *flow = &decoder->flow;
    const Value *result = output(node, 0);
    return decoder->interface->tokens && !is_activation(decoder, result) &&
           (sources_of(flow, result) & sources_of(flow, decoder->interface->positions));
}

/* The role that a weight has for a node whose result depends on the model's inputs. */
static RoleSet role_for_reader(const Decoder *decoder, const WeightRole *by_node, const Node *node,
                               const Value *weight)
{
    if (serves_rope(decoder, node))
        return dtype_is_float(weight->type.dtype) ? ONLY(ROTARY_TABLE) : 0;
    WeightUse use = view_weight(node).use;
    if (use != WEIGHT_LOOKED_UP && use != WEIGHT_MULTIPLIED && node->op != OP_QMoE)
        return 0;
    /* A lookup by indices that come from a MatMul picks experts. */
    if (use == WEIGHT_LOOKED_UP && !(sources_of(&decoder->flow, output(node, 0)) & FROM_MATMUL))
        return ONLY(EMBEDDING);
    bool is_feed_forward = by_node[node->id] == OTHER_WEIGHT && decoder->attentions.count;
    return ONLY(is_feed_forward ? FEED_FORWARD : by_node[node->id]);
}

/* All roles of a weight, through any nodes that only prepare it. */
static RoleSet roles_of(const Decoder *decoder, const WeightRole *by_node, const Value *weight,
                        int length)
{
    RoleSet roles = 0;
    EACH_USE (use, weight) {
        const Node *node = use->node;
        if (!node || !output(node, 0))
            continue;
        if (sources_of(&decoder->flow, output(node, 0)))
            roles |= role_for_reader(decoder, by_node, node, weight);
        else if (length < LONGEST_CHAIN)
            roles |= roles_of(decoder, by_node, output(node, 0), length + 1);
    }
    return roles;
}

static WeightRole main_role(RoleSet roles, const Tensor *tensor)
{
    for (WeightRole role = 0; role < WEIGHT_ROLES; role++)
        if (roles & ONLY(role))
            return role;
    return tensor->rank == 1 && dtype_is_float(tensor->dtype) ? VECTOR : OTHER_WEIGHT;
}

static void add_weight(Inventory *inventory, const Decoder *decoder, const WeightRole *by_node,
                       const Value *weight, Arena *arena)
{
    const Tensor *tensor = weight->tensor;
    RoleSet roles = roles_of(decoder, by_node, weight, 0);
    inventory->by_role[main_role(roles, tensor)] += tensor->size;
    inventory->by_dtype[tensor->dtype < DTYPE_COUNT ? tensor->dtype : NO_DTYPE] += tensor->size;
    inventory->total += tensor->size;
    if ((roles & ONLY(EMBEDDING)) && roles != ONLY(EMBEDDING))
        PUSH(arena, &inventory->tied, weight->name);
}

Inventory take_inventory(const Model *model, Arena *arena)
{
    Inventory inventory = {0};
    Decoder decoder = find_decoder(model, arena);
    const WeightRole *by_node = matmul_roles(model, &decoder, arena);
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            add_weight(&inventory, &decoder, by_node, *value, arena);
        EACH_NODE (node, graph)
            if (output(node, 0) && output(node, 0)->tensor)
                add_weight(&inventory, &decoder, by_node, output(node, 0), arena);
    }
    return inventory;
}
