/* In the order of the nodes, a mixture has a router, then a TopK over its scores, and then perhaps
 * an operator. */
#include "survey/mixtures.h"

#include "model/experts.h"
#include "model/weight.h"
#include "shapes/infer.h"
#include "survey/weight_roles.h"

static void add_operator(const Node *node, MixtureOutlines *mixtures, Arena *arena)
{
    MoeForm form = moe_form(node);
    if (!mixtures->count || mixtures->at[mixtures->count - 1].fused)
        PUSH(arena, mixtures, (MixtureOutline){.k = form.k});
    MixtureOutline *last = &mixtures->at[mixtures->count - 1];
    last->fused = node;
    last->experts = form.experts;
    /* With k = 1 it may get a row for each of a token's experts. */
    if (form.k > 1)
        last->k = form.k;
}

MixtureOutlines outline_mixtures(const Model *model, Arena *arena)
{
    MixtureOutlines mixtures = {0};
    WeightRoles roles = find_weight_roles(model, arena);
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            MixtureOutline *last = mixtures.count ? &mixtures.at[mixtures.count - 1] : NULL;
            if (is_moe(named_op(node)))
                add_operator(node, &mixtures, arena);
            else if (roles.of_matmuls[node->id] == MOE_ROUTER)
                PUSH(arena, &mixtures, (MixtureOutline){.experts = view_weight(node).n, .k = -1});
            else if (last && !last->fused && node->op == OP_TopK && output(node, 1) &&
                     dim_is(last_dim(input(node, 0)), last->experts) &&
                     dim_is_number(last_dim(output(node, 1))))
                last->k = last_dim(output(node, 1)).constant;
        }
    }
    return mixtures;
}
