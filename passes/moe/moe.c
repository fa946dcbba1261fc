/* The moe pass: a mixture of experts becomes com.microsoft's MoE, which quantize may make a QMoE.
 */
#include "passes/passes.h"

#include "engine/encodings.h"
#include "passes/moe/mixture.h"
#include "shapes/infer.h"

/* Whether a node's results reach anything but through rw->root, so that it would stay. */
static bool escapes(const Rewriter *rw, const Node *node, Map *seen)
{
    void **slot = map_slot(seen, &node->id, sizeof node->id);
    if (node == rw->root || *slot)
        return false;
    *slot = seen;
    if (node->graph != rw->root->graph || node->order > rw->root->order)
        return true;
    for (int i = 0; i < node->output_count; i++)
        for (const Use *use = output(node, i) ? output(node, i)->uses : NULL; use; use = use->next)
            if (!use->node || escapes(rw, use->node, seen))
                return true;
    return false;
}

static bool is_needed_elsewhere(const Rewriter *rw, const Experts *experts)
{
    Map seen = {.arena = rw->arena};
    EACH (product, experts->products)
        if (escapes(rw, *product, &seen))
            return true;
    return false;
}

static bool suits_target(Rewriter *rw, ExpertsPlan plan)
{
    if (plan.obstacle)
        return decline(rw, "%s", plan.obstacle);
    /* The need that takes the latest release, if any release has it, tells what would help. */
    const Provider *provider = rw->settings->target.provider;
    Capability last = plan.needs.capabilities[0];
    for (int i = 1; i < plan.needs.count; i++)
        if (provider_since(provider, plan.needs.capabilities[i], plan.needs.dtype) >
            provider_since(provider, last, plan.needs.dtype))
            last = plan.needs.capabilities[i];
    return supports(rw, last, plan.needs.dtype);
}

static bool has_computable_features(const Value *value)
{
    for (int axis = 1; axis < value->type.rank; axis++)
        if (!dim_comes_from_inputs(value->type.dims[axis]))
            return false;
    return value->type.rank >= 2;
}

/* `is_last_chance` is false where the experts alone will be tried afterwards. */
static bool fuse(Rewriter *rw, ReadMixture *read, bool is_last_chance)
{
    Mixture mixture;
    if (!read(rw, &mixture))
        return false;
    const Experts *experts = &mixture.experts;
    const Value *result = output(rw->root, 0);
    MoeForm form = {.dtype = experts->fc2.weight->dtype,
                    .activation = experts->activation,
                    .experts = expert_count(experts),
                    .hidden_size = hidden_size(experts),
                    .width = experts->fc2.weight->dims[2]};
    ExpertsPlan plan = plan_experts(rw, form, experts->weights);
    if (is_needed_elsewhere(rw, experts))
        plan.obstacle = "a value inside its experts is needed elsewhere";
    else if (!has_computable_features(result) && !same_shape(result, mixture.x))
        plan.obstacle = "the shape of its result is not known";
    else if (mixture.k > form.experts)
        plan.obstacle = "its tokens choose more experts than there are";
    bool is_possible = !plan.obstacle && target_has_all(&rw->settings->target, plan.needs);
    if (!is_possible)
        return is_last_chance && suits_target(rw, plan);
    replace_by_moe(rw, mixture);
    return true;
}

static bool fuse_mixture(Rewriter *rw)
{
    if (!is_moe(rw->root->op))
        return fuse(rw, read_rows_mixture, false) || fuse(rw, read_summed_mixture, true) ||
               fuse(rw, read_batched_mixture, true);
    /* Quantizing takes a MoE apart again, if it cannot become a QMoE. */
    ExpertsPlan plan = rw->root->op == OP_MoE ? plan_moe(rw, rw->root) : (ExpertsPlan){0};
    return (!plan.encoding.format || suits_target(rw, plan)) && already_done(rw);
}

static bool fuse_experts(Rewriter *rw)
{
    return fuse(rw, read_rows_experts, true);
}

bool fuse_mixtures(Rewriter *rw)
{
    apply_rule(rw, fuse_mixture);
    apply_rule(rw, fuse_experts);
    return true;
}
