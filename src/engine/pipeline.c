#include "engine/pipeline.h"

#include "base/text.h"
#include "engine/ledger.h"
#include "model/typing.h"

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

/* Why the user's own options leave a pass out, or NULL. */
static const char *why_left_out(const Pass *pass, const Selection *selection)
{
    if (is_among(selection->skip, pass->name))
        return "it is named in --skip";
    return lets_run(selection, pass->name) ? NULL : "it is not named in --only";
}

static const char *target_obstacle(Arena *arena, const Pass *pass, const Target *target)
{
    if (!pass->is_feature ||
        provider_since(target->provider, pass->needs, NO_DTYPE) <= target->version)
        return NULL;
    return arena_printf(arena, "%s on ONNX Runtime %s does not support it", target->provider->name,
                        format_version(arena, target->version));
}

/* What lasts from the first stage to the last. */
typedef struct Driver {
    const Selection *selection;
    Model *model;
    const Settings *settings;
    Ledger *ledger;
    Arena arena;
    Exclusions exclusions;
    bool has_changed_since_analysis;
    Map pass_states; /* by the pass's name */
    Error *err;
} Driver;

/* Why a pass is not to run, or NULL. */
static const char *why_idle(const Driver *driver, const Pass *pass)
{
    const Selection *selection = driver->selection;
    Ledger *ledger = driver->ledger;
    if (pass->is_feature && !is_among(selection->features, pass->name)) {
        if (is_among(selection->only, pass->name))
            add_warning(ledger, "%s runs only with --features %s", pass->name, pass->name);
        return arena_printf(&ledger->arena, "it runs only with --features %s", pass->name);
    }
    if (pass->option && !is_among(selection->typed, pass->option))
        return arena_printf(&ledger->arena, "it runs only with %s", pass->option);
    const char *obstacle = why_left_out(pass, selection);
    if (!obstacle)
        obstacle = target_obstacle(&ledger->arena, pass, &driver->settings->target);
    if (!obstacle)
        obstacle = model_obstacle(&ledger->arena, pass, driver->model);
    if (obstacle && (pass->is_feature || pass->option))
        add_warning(ledger, "%s is ignored: %s", pass->name, obstacle);
    return obstacle;
}

static Tally *tally_for(const Driver *driver, const Pass *pass)
{
    Ledger *ledger = driver->ledger;
    Tally *tally = find_tally(ledger, pass->name);
    if (!tally) {
        tally = NEW(&ledger->arena, Tally, 1);
        *tally = (Tally){.pass = pass->name,
                         .unit = pass->unit,
                         .outcome = pass->outcome,
                         .shows_net_nodes = pass->shows_net_nodes,
                         .idle = why_idle(driver, pass)};
        PUSH(&ledger->arena, &ledger->tallies, tally);
    }
    return tally;
}

/* Adds to a pass's error why the pass that it builds on did not do its part. */
static void explain_failure(const Driver *driver, const Pass *pass)
{
    const Tally *base = pass->builds_on ? find_tally(driver->ledger, pass->builds_on->name) : NULL;
    Error cause = *driver->err;
    if (base && base->idle)
        error_set(driver->err, "%s; %s did not run: %s", cause.message, base->pass, base->idle);
    else if (base && base->left.count)
        error_set(driver->err, "%s; %s did not rewrite '%s': %s", cause.message, base->pass,
                  base->left.at[0].node, base->left.at[0].reason);
}

static bool call_pass(Driver *driver, const Stage *stage, Tally *tally)
{
    const char *name = stage->pass->name;
    void **state = map_name_slot(&driver->pass_states, name);
    Arena arena = {0};
    Rewriter rw = {.model = driver->model,
                   .settings = driver->settings,
                   .exclusions = &driver->exclusions,
                   .is_insisted_on = is_among(driver->selection->only, name),
                   .is_required = is_among(driver->selection->require, name),
                   .arena = &arena,
                   .state = *state,
                   .layer = NO_LAYER,
                   .err = driver->err,
                   .ledger = driver->ledger,
                   .tally = tally,
                   .shared = {.arena = &arena}};
    driver->model->editor = name;
    bool ok = stage->run(&rw) && !rw.has_failed;
    *state = rw.state;
    arena_free(&arena);
    if (rw.is_failure_a_consequence)
        explain_failure(driver, stage->pass);
    return ok;
}

bool restore_invariants(Model *model, Error *err)
{
    erase_dead(model);
    EACH_GRAPH (graph, model)
        if (!sort_graph(graph, err))
            return false;
    infer_shapes(model);
    return true;
}

static bool run_stage(Driver *driver, const Stage *stage)
{
    Model *model = driver->model;
    if (!stage->pass) {
        bool is_stale = driver->has_changed_since_analysis;
        driver->has_changed_since_analysis = false;
        return !is_stale || stage->run(&(Rewriter){.model = model, .err = driver->err});
    }
    Tally *tally = tally_for(driver, stage->pass);
    if (tally->idle || (stage->look == RETRY_REFUSED && !tally->left.count))
        return true;
    Tally before = *tally;
    uint32_t values_before = model->value_count;
    size_t nodes_before = tally->shows_net_nodes ? model_live_nodes(model) : 0;
    if (stage->look == RETRY_REFUSED)
        tally->left.count = 0;
    if (!call_pass(driver, stage, tally))
        return false;
    if (stage->look == TAKE_NEWCOMERS)
        tally->left.count = before.left.count;
    /* A second look meets the results of the first, which were not in the input. */
    if (stage->look != FIRST_LOOK)
        tally->already = before.already;
    bool has_changed = tally->taken != before.taken || model->value_count != values_before;
    driver->has_changed_since_analysis |= has_changed;
    if (has_changed && !restore_invariants(model, driver->err))
        return false;
    if (tally->shows_net_nodes)
        tally->net_nodes_removed += (int64_t)nodes_before - (int64_t)model_live_nodes(model);
    return true;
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
    Driver driver = {
        .selection = selection, .model = model, .settings = settings, .ledger = ledger, .err = err};
    driver.exclusions = no_exclusions(&driver.arena);
    driver.pass_states = (Map){.arena = &driver.arena};
    bool ok = true;
    for (size_t i = 0; ok && i < stages.count; i++) {
        ok = run_stage(&driver, &stages.at[i]);
        if (ok && selection->checks_model)
            check_model(model);
    }
    arena_free(&driver.arena);
    if (ok)
        list_opaque_nodes(model, ledger);
    return ok;
}

bool run_unreported(Stages stages, Model *model, const Selection *selection,
                    const Settings *settings, bool *is_changed, Error *err)
{
    Ledger ledger = {0};
    bool ok = run_pipeline(stages, selection, model, settings, &ledger, err);
    EACH (tally, ledger.tallies)
        *is_changed |= (*tally)->taken > 0;
    arena_free(&ledger.arena);
    return ok;
}
