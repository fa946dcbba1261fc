#include "files/scratch.h"

#include "files/folder.h"
#include "os/path.h"
#include "os/process.h"

static const char ADVICE[] = "a temporary file failed (TMPDIR chooses their folder)";

/* Nothing gets this name: files are staged beside it, and never committed. */
static const char *destination(Arena *arena)
{
    return path_join(arena, os_temporary_folder(arena),
                     arena_printf(arena, "rewrite-%ld" MODEL_EXTENSION, os_process_id()));
}

const char *scratch_write_model(Writer *writer, const Model *model, const Workers *workers,
                                Error *err)
{
    writer_free(writer);
    writer->is_private = true;
    if (writer_plan(writer, model, destination(&writer->arena), false, err) &&
        writer_stage(writer, workers, err))
        return writer_staged_path(writer);
    error_prefix(err, "%s", ADVICE);
    return NULL;
}

bool scratch_open_spool(Temporary *spool, Arena *arena, Error *err)
{
    return temporary_create(spool, destination(arena), (Readers){.circle = OWNER_ONLY}, arena,
                            err) ||
           fail_in(err, "%s", ADVICE);
}

void scratch_abandon(const Scratch *scratch)
{
    writer_abandon(&scratch->result);
    writer_abandon(&scratch->twin);
    temporary_abandon(&scratch->spool);
    temporary_abandon(&scratch->statistics);
    temporary_abandon(&scratch->rounded);
}

void scratch_free(Scratch *scratch)
{
    writer_free(&scratch->result);
    writer_free(&scratch->twin);
    temporary_remove(&scratch->spool);
    temporary_remove(&scratch->statistics);
    temporary_remove(&scratch->rounded);
}
