#include "survey/inventory.h"

#include "attention/decoder.h"

enum { LONGEST_PATH = 64 };

const char *weight_role_name(WeightRole role)
{
    return (const char *[]){"embedding", "attention",        "feed-forward", "head",
                            "rotary",    "norms and biases", "other"}[role];
}

/* Gives `role` to the nearest products upstream of a value. */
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

static void mark_next_matmul(const Value *value, WeightRole *roles)
{
    const Node *node = sole_reader(value);
    for (int length = 0;
         node && !op_is(node->op, IS_MATMUL) && output(node, 0) && length < LONGEST_PATH; length++)
        node = sole_reader(output(node, 0));
    if (node)
        roles[node->id] = ATTENTION;
}

/* The roles of the products' weights, by node id. */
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
    /* A head's product is the last node with a weight; a norm after it would make it a layer's. */
    const Node *last = model->graph->last;
    while (last && !op_is(last->op, IS_MATMUL | NORMALIZES | REDUCES))
        last = last->previous;
    if (last && roles[last->id] == OTHER_WEIGHT)
        roles[last->id] = HEAD;
    return roles;
}

/* A bit for each role that a weight has, through any nodes that only prepare it. */
static unsigned roles_of(const Decoder *decoder, const WeightRole *products, const Value *weight,
                         int length)
{
    unsigned roles = 0;
    EACH_USE (use, weight) {
        const Node *node = use->node;
        if (!node || !output(node, 0))
            continue;
        bool is_lookup =
            node->op == OP_Gather || node->op == OP_GatherND || node->op == OP_GatherBlockQuantized;
        bool is_rotary = node->op == OP_RotaryEmbedding || node->op == OP_MsRotaryEmbedding ||
                         node->op == OP_GroupQueryAttention;
        if (!sources_of(&decoder->flow, output(node, 0)))
            roles |= length < 4 ? roles_of(decoder, products, output(node, 0), length + 1) : 0;
        else if (is_rotary || (decoder->tokens && !is_activation(decoder, output(node, 0)) &&
                               sources_of(&decoder->flow, output(node, 0)) &
                                   sources_of(&decoder->flow, decoder->positions)))
            roles |= dtype_is_float(weight->type.dtype) ? 1 << ROTARY_TABLE : 0;
        else if (is_lookup && !(sources_of(&decoder->flow, output(node, 0)) & FROM_MATMUL))
            roles |= 1 << EMBEDDING;
        else if (is_lookup || op_is(node->op, IS_MATMUL) || node->op == OP_MoE ||
                 node->op == OP_QMoE)
            roles |= 1U << (products[node->id] == OTHER_WEIGHT && decoder->attentions.count
                                ? FEED_FORWARD
                                : products[node->id]);
    }
    return roles;
}

static void add_weight(Inventory *inventory, const Decoder *decoder, const WeightRole *products,
                       const Value *weight, Arena *arena)
{
    const Tensor *tensor = weight->tensor;
    unsigned roles = roles_of(decoder, products, weight, 0);
    bool is_vector = tensor->rank == 1 && dtype_is_float(tensor->dtype);
    inventory->by_role[roles       ? __builtin_ctz(roles)
                       : is_vector ? VECTOR
                                   : OTHER_WEIGHT] += tensor->size;
    inventory->by_dtype[tensor->dtype < DTYPE_COUNT ? tensor->dtype : NO_DTYPE] += tensor->size;
    inventory->total += tensor->size;
    if (roles & 1 << EMBEDDING && roles != 1 << EMBEDDING)
        PUSH(arena, &inventory->tied, weight->name);
}

Inventory take_inventory(const Model *model, Arena *arena)
{
    Inventory inventory = {0};
    Decoder decoder = find_decoder(model, arena);
    const WeightRole *products = matmul_roles(model, &decoder, arena);
    EACH_GRAPH (graph, model) {
        EACH (value, graph->initializers)
            add_weight(&inventory, &decoder, products, *value, arena);
        EACH_NODE (node, graph)
            if (output(node, 0) && output(node, 0)->tensor)
                add_weight(&inventory, &decoder, products, output(node, 0), arena);
    }
    return inventory;
}
