/* rewrite inspect FOLDER, rewrite diff A B and rewrite verify A B, where A or B is a folder. */
#include "job/batch.h"

#include "files/export.h"
#include "job/choice.h"
#include "os/path.h"
#include "report/phrases.h"

static bool inspect_folder(Job *job, CommandFunction *inspect, Batch *batch)
{
    const char *folder = job->options.operands.at[0];
    Strings models;
    bool ok = choose_models(job, folder, &models) && batch_begin(batch, job, models.count);
    for (size_t i = 0; ok && i < models.count; i++) {
        const char *path = path_join(&job->arena, folder, models.at[i]);
        ok = batch_run(batch, inspect, models.at[i], (Strings){.at = &path, .count = 1}, NULL);
    }
    return ok;
}

/* The models of one operand. */
typedef struct Listing {
    const char *folder;
    Strings models;
} Listing;

static bool list_operand(Job *job, const char *operand, Listing *listing)
{
    if (is_folder(operand)) {
        listing->folder = operand;
        return choose_models(job, operand, &listing->models) &&
               check_no_variants(job, operand, listing->models);
    }
    *listing = (Listing){.folder = path_folder(&job->arena, operand)};
    PUSH(&job->arena, &listing->models, path_name(operand));
    return true;
}

/* The model of `other` that goes with one of `own`, or NULL. */
static const char *counterpart(const Listing *own, const char *model, const Listing *other)
{
    if (own->models.count == 1 && other->models.count == 1)
        return other->models.at[0];
    return is_among(other->models, model) ? model : NULL;
}

static void note_unpaired(Batch *batch, const Listing sides[2], int side)
{
    Job *job = batch->job;
    Strings alone = {0};
    EACH (model, sides[side].models)
        if (!counterpart(&sides[side], *model, &sides[1 - side]))
            PUSH(&job->arena, &alone, *model);
    add_texts(batch->document, side == 0 ? "only_in_a" : "only_in_b", alone);
    EACH (model, alone)
        if (!job->options.quiet)
            buffer_printf(&batch->part.text, "only in %s: %s\n",
                          printable(&job->arena, sides[side].folder),
                          printable(&job->arena, *model));
    batch->has_failed_check |= alone.count > 0;
}

static bool compare_folders(Job *job, CommandFunction *compare, Batch *batch)
{
    Listing sides[2] = {0};
    if (!list_operand(job, job->options.operands.at[0], &sides[0]) ||
        !list_operand(job, job->options.operands.at[1], &sides[1]) ||
        !batch_begin(batch, job, MAX(sides[0].models.count, sides[1].models.count)))
        return false;
    EACH (model, sides[0].models) {
        const char *other = counterpart(&sides[0], *model, &sides[1]);
        if (!other)
            continue;
        const char *paths[] = {path_join(&job->arena, sides[0].folder, *model),
                               path_join(&job->arena, sides[1].folder, other)};
        if (!batch_run(batch, compare, *model, (Strings){.at = paths, .count = COUNT(paths)}, NULL))
            return false;
    }
    note_unpaired(batch, sides, 0);
    note_unpaired(batch, sides, 1);
    cJSON_AddBoolToObject(batch->document, "same", !batch->has_failed_check);
    if (batch->has_failed_check && !job->results.error)
        job->results.error = "the folders have different models";
    return true;
}

rewrite_status examine_folders(Job *job, CommandFunction *function)
{
    Batch batch = {0};
    bool ok = job->options.command == COMMAND_INSPECT ? inspect_folder(job, function, &batch)
                                                      : compare_folders(job, function, &batch);
    ok = ok && batch_report(&batch);
    batch_free(&batch);
    return batch_status(&batch, ok);
}
