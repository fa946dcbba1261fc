#include "job/draft.h"

#include "calibration/calibration.h"
#include "engine/audit.h"
#include "files/folder.h"
#include "job/open.h"
#include "job/settings.h"
#include "job/targeting.h"
#include "os/path.h"
#include "passes/passes.h"

/* The fusions that the input had are made again, whatever --only says, and are no news. */
static bool run_passes(Job *job, Draft *draft, const Settings *settings, size_t unfused)
{
    Selection selection = job->options.selection;
    if (unfused && selection.only.count) {
        selection.only = (Strings){0};
        EACH (name, job->options.selection.only)
            PUSH(&job->arena, &selection.only, *name);
        PUSH(&job->arena, &selection.only, KERNEL_FUSION_NAME);
    }
    if (!run_pipeline(pipeline(), &selection, draft->model, settings, &draft->ledger, &job->err))
        return false;
    Tally *tally = find_tally(&draft->ledger, KERNEL_FUSION_NAME);
    tally->already = MIN(unfused, tally->taken);
    tally->taken -= tally->already;
    return true;
}

static bool transform(Job *job, const Calibration *calibration, Draft *draft)
{
    Model *model = draft->model;
    Ledger *ledger = &draft->ledger;
    Run *run = &draft->run;
    size_t unfused, imports = model->opsets.count;
    run->nodes_before = model_live_nodes(model);
    if (!unfuse_kernels(model, &unfused, &job->err))
        return false;
    Judge judge = judge_for(run->target.provider, &ledger->arena);
    Baseline baseline = take_baseline(model, &judge);
    Settings settings;
    if (!make_settings(job, model, run->target, ledger, &settings, &job->err))
        return false;
    settings.calibration = calibration;
    fit_versions_to_input(&settings, &baseline);
    run->target = settings.target;
    run->dtype = settings.dtype;
    EACH (source, model->sources)
        run->bytes_before += (*source)->status.size;

    if (!run_passes(job, draft, &settings, unfused))
        return false;
    drop_unused_imports(model, imports);
    raise_ir_version(model, &baseline);

    Support support;
    if (!audit_result(model, &baseline, &settings, &judge, ledger, &support, &job->err))
        return fail_in(&job->err, "%s", model->path);
    run->nodes_after = model_live_nodes(model);
    run->minimum_version = support.since;
    run->obstacle = support.node || support.since > newest_release() ? support.obstacle : NULL;
    run->needs_ops_library = uses_own_operators(model);
    return true;
}

static const char *default_output(Arena *arena, const char *input)
{
    size_t stem = strlen(input);
    if (stem > strlen(MODEL_EXTENSION) && has_model_name(input))
        stem -= strlen(MODEL_EXTENSION);
    return arena_printf(arena, "%.*s.rewritten" MODEL_EXTENSION, (int)stem, input);
}

static bool plan_files(Job *job, Draft *draft)
{
    Arena *arena = &job->arena;
    Writer *writer = &job->writer;
    const Options *options = &job->options;
    Run *run = &draft->run;
    const char *path = options->output ? options->output : default_output(arena, run->input);
    if (!writer_plan(writer, draft->model, path, options->link_weights, &job->err))
        return false;
    const Layout *layout = &writer->layout;
    if (job->part)
        path = job->part->destination;
    PUSH(arena, &run->outputs, (FileSize){.path = path, .size = layout->model.size});
    if (writer->data_path)
        PUSH(arena, &run->outputs,
             (FileSize){.path = arena_printf(arena, "%s%s", path,
                                             writer->data_path + strlen(writer->path)),
                        .size = layout->data.size});
    EACH (location, layout->linked)
        PUSH(arena, &run->linked, path_join(arena, path_folder(arena, path), *location));
    run->bytes_after = layout->model.size + layout->data.size + layout->linked_size;
    return true;
}

#define GENERATION_FEATURES "static-cache fp8-kv-cache last-token-logits"

/* Takes the passes that need a KV cache off a list, if they are meant for another model of the
 * folder. */
static void leave_to_siblings(Job *job, const Model *model, Strings *names, const char *passes)
{
    if (!job->part || !job->part->has_siblings || model->interface.kv_caches.count)
        return;
    Strings meant = split_words(&job->arena, passes, " "), given = *names;
    *names = (Strings){0};
    EACH (name, given)
        if (!is_among(meant, *name))
            PUSH(&job->arena, names, *name);
}

bool make_draft(Job *job, const Calibration *calibration, Draft *draft)
{
    writer_free(&job->writer);
    draft_free(draft);
    Run *run = &draft->run;
    *run = (Run){
        .ledger = &draft->ledger, .input = job->options.operands.at[0], .is_in_folder = job->part};
    if (!choose_target(&job->options, &job->table, &run->target, &run->target_reason, &job->err))
        return false;
    draft->model = open_model(run->input, &job->err);
    if (!draft->model)
        return false;
    Selection *selection = &job->options.selection;
    leave_to_siblings(job, draft->model, &selection->features, GENERATION_FEATURES);
    if (!transform(job, calibration, draft))
        return false;
    leave_to_siblings(job, draft->model, &selection->require, GENERATION_FEATURES " gqa qk-norm");
    return plan_files(job, draft);
}

void draft_free(Draft *draft)
{
    arena_free(&draft->ledger.arena);
    model_free(draft->model);
    *draft = (Draft){0};
}
