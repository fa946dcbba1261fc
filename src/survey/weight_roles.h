/* What each weight of a model is for, in the words that users select weights by and read. */
#pragma once

#include "survey/matmul_roles.h"

/* Each array is by the id of the node that reads the weight. */
typedef struct WeightRoles {
    const MatMulRole *of_matmuls;
    const int *layers;
    const bool *is_embedding, *is_expert;
} WeightRoles;

WeightRoles find_weight_roles(const Model *model, Arena *arena);

/* "head", "values", "mlp" and so on. */
Strings role_words(Arena *arena);
bool has_role(const WeightRoles *roles, const Node *reader, const char *word);

/* "MLP up projection", or NULL. */
const char *role_name(const WeightRoles *roles, const Node *reader);
/* Negative outside the layers. */
int role_layer(const WeightRoles *roles, const Node *reader);
