#include "survey/weight_roles.h"

#include "base/text.h"
#include "model/constant.h"
#include "model/lookup.h"
#include "survey/layer_numbers.h"

static bool is_mlp_role(MatMulRole role)
{
    return role == MLP_GATE || role == MLP_UP || role == MLP_DOWN;
}

/* Or a matrix that was made of a stack. */
static bool has_stacked_weight(const Node *node)
{
    WeightView view = view_weight(node);
    const Value *origin = view.data ? unprepared(view.data)->derived_from : NULL;
    return view.stack_size > 1 ||
           (origin && origin->tensor && origin->tensor->rank == 3 && origin->tensor->dims[0] > 1 &&
            dtype_is_float(origin->tensor->dtype));
}

/* Experts are stacked in one weight, or else they are the MLPs of a layer that has a router. */
static const bool *find_experts(const Model *model, const WeightRoles *roles, Arena *arena)
{
    bool *is_expert = NEW(arena, bool, model->nodes.count);
    Map routed = {.arena = arena};
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            if (roles->of_matmuls[node->id] == MOE_ROUTER)
                *map_slot(&routed, &roles->layers[node->id], sizeof(int)) = node;
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            is_expert[node->id] = has_stacked_weight(node) ||
                                  (is_mlp_role(roles->of_matmuls[node->id]) &&
                                   map_get(&routed, &roles->layers[node->id], sizeof(int)));
    return is_expert;
}

WeightRoles find_weight_roles(const Model *model, Arena *arena)
{
    Decoder decoder = find_decoder(model, arena);
    bool *is_embedding = NEW(arena, bool, model->nodes.count);
    WeightRoles roles = {.of_matmuls = find_matmul_roles(model, &decoder, arena),
                         .layers = number_layers(model, decoder.attentions, arena),
                         .is_embedding = is_embedding};
    roles.is_expert = find_experts(model, &roles, arena);
    EACH_GRAPH (graph, model)
        EACH_NODE (node, graph)
            is_embedding[node->id] = !roles.is_expert[node->id] &&
                                     embedding_lookup_at(node, &(Lookup){0}) &&
                                     is_activation(&decoder, output(node, 0));
    return roles;
}

/* The words that stand for one role each. */
static const struct {
    const char *word;
    MatMulRole role;
} matmul_words[] = {
    {"head", LM_HEAD},      {"queries", FOR_QUERIES},     {"keys", FOR_KEYS},
    {"values", FOR_VALUES}, {"output", ATTENTION_OUTPUT}, {"gate", MLP_GATE},
    {"up", MLP_UP},         {"down", MLP_DOWN},
};

Strings role_words(Arena *arena)
{
    Strings words = split_words(arena, "embedding attention mlp experts", " ");
    for (size_t i = 0; i < COUNT(matmul_words); i++)
        PUSH(arena, &words, matmul_words[i].word);
    return words;
}

static MatMulRole matmul_role(const WeightRoles *roles, const Node *reader)
{
    return view_weight(reader).use == WEIGHT_MULTIPLIED ? roles->of_matmuls[reader->id]
                                                        : NO_MATMUL_ROLE;
}

/* One MatMul may compute queries, keys and values. */
static bool includes(MatMulRole whole, MatMulRole part)
{
    return whole <= FOR_QKV && part <= FOR_QKV ? (whole & part) != 0 : whole == part;
}

bool has_role(const WeightRoles *roles, const Node *reader, const char *word)
{
    MatMulRole role = matmul_role(roles, reader);
    for (size_t i = 0; i < COUNT(matmul_words); i++)
        if (equals(word, matmul_words[i].word))
            return includes(role, matmul_words[i].role);
    if (equals(word, "embedding"))
        return roles->is_embedding[reader->id];
    if (equals(word, "experts"))
        return roles->is_expert[reader->id];
    return equals(word, "attention") ? is_attention_role(role) : is_mlp_role(role);
}

const char *role_name(const WeightRoles *roles, const Node *reader)
{
    if (has_stacked_weight(reader))
        return "experts";
    return roles->is_embedding[reader->id] ? "embedding"
                                           : matmul_role_name(matmul_role(roles, reader));
}

int role_layer(const WeightRoles *roles, const Node *reader)
{
    WeightView view = view_weight(reader);
    bool is_table = view.use == WEIGHT_LOOKED_UP && view.stack_size <= 1;
    return is_table || matmul_role(roles, reader) == LM_HEAD ? -1 : roles->layers[reader->id];
}
