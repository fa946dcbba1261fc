#include "job/choice.h"

#include "base/glob.h"
#include "files/export.h"
#include "job/open.h"
#include "os/path.h"

static bool is_named_by(const char *glob, const char *model)
{
    return glob_matches(glob, model) || glob_matches(glob, path_name(model));
}

bool choose_models(Job *job, const char *folder, Strings *models)
{
    Strings all = find_models(&job->arena, folder), globs = job->options.models;
    if (!all.count)
        return fail(&job->err,
                    "%s: is a folder, and has no .onnx file in it, apart from any folders that "
                    "rewrite wrote",
                    folder);
    *models = globs.count ? (Strings){0} : all;
    EACH (typed, globs) {
        const char *glob = path_with_slashes(&job->arena, *typed);
        /* A model at the top must be told from one of its name in a subfolder. */
        bool is_exact = is_among(all, glob), is_found = false;
        EACH (model, all) {
            bool is_named = is_exact ? equals(glob, *model) : is_named_by(glob, *model);
            is_found |= is_named;
            if (is_named && !is_among(*models, *model))
                PUSH(&job->arena, models, *model);
        }
        if (!is_found)
            return fail(&job->err, "%s: --model '%s' matches none of %s", folder, *typed,
                        join(&job->arena, all, ", "));
    }
    return true;
}

/* The names of its inputs and outputs, but for those that optimizers drop. NULL on failure. */
static const char *signature_of(Job *job, const char *path)
{
    Model *model = open_model(path, &job->err);
    if (!model)
        return NULL;
    Strings names = {0};
    EACH (value, model->graph->inputs)
        if (!(*value)->tensor && *value != model->interface.mask &&
            *value != model->interface.positions && !equals((*value)->name, "position_ids") &&
            !equals((*value)->name, "attention_mask"))
            PUSH(&job->arena, &names, (*value)->name);
    EACH (out, model->graph->outputs)
        PUSH(&job->arena, &names, (*out)->use.value->name);
    sort_strings(names);
    const char *signature = join(&job->arena, names, "\n");
    model_free(model);
    return signature;
}

bool check_no_variants(Job *job, const char *folder, Strings models)
{
    Strings signatures = {0};
    for (size_t i = 0; models.count > 1 && i < models.count; i++) {
        PUSH(&job->arena, &signatures,
             signature_of(job, path_join(&job->arena, folder, models.at[i])));
        if (!signatures.at[i])
            return false;
    }
    EACH (signature, signatures) {
        Strings variants = {0};
        for (size_t i = 0; i < signatures.count; i++)
            if (equals(signatures.at[i], *signature))
                PUSH(&job->arena, &variants, models.at[i]);
        if (variants.count > 1)
            return fail(
                &job->err,
                "%s: holds %zu variants of one model; choose with --model, as in --model %s: %s",
                folder, variants.count, variants.at[0], join(&job->arena, variants, ", "));
    }
    return true;
}
