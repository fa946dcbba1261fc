#include "survey/inventory.h"

#include "model/weight.h"
#include "survey/matmul_roles.h"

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
static RoleSet role_for_reader(const Decoder *decoder, const MatMulRole *by_node, const Node *node,
                               const Value *weight)
{
    if (serves_rope(decoder, node))
        return dtype_is_float(weight->type.dtype) ? ONLY(ROTARY_TABLE) : 0;
    WeightUse use = view_weight(node).use;
    if (use != WEIGHT_LOOKED_UP && use != WEIGHT_MULTIPLIED)
        return 0;
    /* A lookup by indices that come from a MatMul picks experts. */
    if (use == WEIGHT_LOOKED_UP && !(sources_of(&decoder->flow, output(node, 0)) & FROM_MATMUL))
        return ONLY(EMBEDDING);
    if (is_attention_role(by_node[node->id]))
        return ONLY(ATTENTION);
    if (by_node[node->id] == LM_HEAD)
        return ONLY(HEAD);
    return ONLY(decoder->attentions.count ? FEED_FORWARD : OTHER_WEIGHT);
}

/* All roles of a weight, through any nodes that only prepare it. */
static RoleSet roles_of(const Decoder *decoder, const MatMulRole *by_node, const Value *weight,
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

static void add_weight(Inventory *inventory, const Decoder *decoder, const MatMulRole *by_node,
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
    const MatMulRole *by_node = find_matmul_roles(model, &decoder, arena);
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            add_weight(&inventory, &decoder, by_node, *value, arena);
        EACH_NODE (node, graph)
            if (output(node, 0) && output(node, 0)->tensor)
                add_weight(&inventory, &decoder, by_node, output(node, 0), arena);
    }
    return inventory;
}
