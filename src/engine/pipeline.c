#include "engine/pipeline.h"

#include "attention/decoder.h"
#include "base/text.h"

#include <inttypes.h>

static const char *model_obstacle(Arena *arena, const Pass *pass, const Model *model)
{
    if (model->is_trainable)
        return "the model has training information, which refers to its values by name";
    /* A typed option may raise the IR version. */
    if (model->ir_version < 4 && !pass->option)
        return "before IR version 4 every weight is a graph input";
    if (model_opset(model, "") < pass->min_opset)
        return arena_printf(arena, "it needs opset %" PRId64 " or later", pass->min_opset);
    return NULL;
}

bool lets_run(const Selection *selection, const char *name)
{
    return !is_among(selection->skip, name) &&
           (!selection->only.count || is_among(selection->only, name));
}

bool selects_feature(const Selection *selection, const char *name)
{
    return is_among(selection->features, name) && lets_run(selection, name);
}

/* Why a pass is not to run, or NULL. */
static const char *why_idle(const Pass *pass, const Selection *selection, const Rewriter *rw)
{
    Arena *arena = &rw->ledger->arena;
    const Target *target = &rw->settings->target;
    if (pass->is_feature && !is_among(selection->features, pass->name)) {
        if (is_among(selection->only, pass->name))
            add_warning(rw->ledger, "%s runs only with --features %s", pass->name, pass->name);
        return arena_printf(arena, "it runs only with --features %s", pass->name);
    }
    if (pass->option && !is_among(selection->typed, pass->option))
        return arena_printf(arena, "it runs only with %s", pass->option);
    const char *obstacle = is_among(selection->skip, pass->name) ? "it is named in --skip"
                           : !lets_run(selection, pass->name)    ? "it is not named in --only"
                                                                 : NULL;
    if (obstacle && (pass->is_feature || pass->option))
        add_warning(rw->ledger, "%s is ignored: %s", pass->name, obstacle);
    if (obstacle)
        return obstacle;
    obstacle = model_obstacle(arena, pass, rw->model);
    if (pass->is_feature &&
        provider_since(target->provider, pass->needs, NO_DTYPE) > target->version)
        obstacle = arena_printf(arena, "%s on ONNX Runtime %s does not have it",
                                target->provider->name, format_version(arena, target->version));
    if (obstacle && (pass->is_feature || pass->option))
        add_warning(rw->ledger, "%s is ignored: %s", pass->name, obstacle);
    return obstacle;
}

static Tally *tally_for(const Pass *pass, const Selection *selection, const Rewriter *rw)
{
    Ledger *ledger = rw->ledger;
    Tally *tally = find_tally(ledger, pass->name);
    if (!tally) {
        tally = NEW(&ledger->arena, Tally, 1);
        *tally =
            (Tally){.pass = pass->name, .unit = pass->unit, .idle = why_idle(pass, selection, rw)};
        PUSH(&ledger->arena, &ledger->tallies, tally);
    }
    return tally;
}

static bool run_stage(const Stage *stage, Rewriter *rw)
{
    Model *model = rw->model;
    Arena arena = {0};
    rw->arena = &arena;
    rw->shared = (Map){.arena = &arena};
    rw->layer = NO_LAYER;
    rw->scope = NULL;
    model->editor = stage->pass->name;
    size_t taken = rw->tally->taken;
    uint32_t values = model->value_count;
    bool ok = stage->run(rw) && !rw->has_failed;
    arena_free(&arena);
    if (rw->tally->taken == taken && model->value_count == values)
        return ok;
    erase_dead(model);
    EACH_GRAPH (graph, model)
        ok = ok && sort_graph(graph, rw->err);
    if (ok)
        infer_shapes(model);
    return ok;
}

static void list_opaque_nodes(const Model *model, Ledger *ledger)
{
    Arena *arena = &ledger->arena;
    EACH_GRAPH (graph, model) {
        EACH_NODE (node, graph) {
            if (!node->opacity)
                continue;
            Refusal refusal = {.node = arena_printf(arena, "%s", node_label(node)),
                               .reason = arena_printf(arena, "this %s is not understood: %s",
                                                      node->type, node->opacity),
                               .layer = NO_LAYER};
            PUSH(arena, &ledger->opaque, refusal);
        }
    }
}

bool run_pipeline(Stages stages, const Selection *selection, Model *model, const Settings *settings,
                  Ledger *ledger, Error *err)
{
    Exclusions exclusions = no_exclusions(&model->arena);
    Rewriter rw = {.model = model,
                   .settings = settings,
                   .exclusions = &exclusions,
                   .ledger = ledger,
                   .err = err};
    infer_shapes(model);
    EACH (stage, stages) {
        rw.tally = tally_for(stage->pass, selection, &rw);
        rw.is_insisted_on = is_among(selection->only, stage->pass->name);
        rw.is_required = is_among(selection->require, stage->pass->name);
        if (!rw.tally->idle && !run_stage(stage, &rw))
            return false;
        if (selection->checks_model)
            check_model(model);
    }
    list_opaque_nodes(model, ledger);
    return true;
}
