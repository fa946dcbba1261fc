#include "measure/sites.h"

#include "model/constant.h"
#include "model/lookup.h"
#include "survey/weight_roles.h"

static bool read_site(Node *node, const WeightRoles *roles, Matrix *weight, Site *site)
{
    WeightView view = view_weight(node);
    Lookup lookup;
    *site = (Site){.node = node};
    if (roles->is_embedding[node->id])
        return read_float_table(node, &lookup, weight);
    site->x = input(node, 0);
    return read_linear_weight(&view, weight) && !attr_int(node, "transA", 0);
}

UsedWeights find_used_weights(const Model *model, Arena *arena)
{
    UsedWeights weights = {0};
    WeightRoles roles = find_weight_roles(model, arena);
    Map by_name = {.arena = arena};
    EACH_NODE (node, model->graph) {
        Matrix matrix;
        Site site;
        if (!read_site(node, &roles, &matrix, &site))
            continue;
        const char *name = original_name(matrix.source);
        UsedWeight **weight = (UsedWeight **)map_name_slot(&by_name, name);
        if (!*weight) {
            *weight = arena_copy(arena,
                                 &(UsedWeight){.name = name,
                                               .tensor = matrix.tensor,
                                               .is_of_a_stack = matrix.source->slice != 0},
                                 1, sizeof **weight);
            PUSH(arena, &weights, *weight);
        }
        if (tensor_same_form(matrix.tensor, (*weight)->tensor))
            PUSH(arena, &(*weight)->sites, site);
    }
    return weights;
}
