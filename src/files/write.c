#include "files/write.h"

#include "files/destination.h"
#include "os/folder.h"
#include "os/path.h"
#include "os/thread.h"

#include <errno.h>
#include <string.h>

/* Leaves room under protobuf's limit for what loaders add to a model. */
#define LARGEST_INLINE_MODEL (MAX_MESSAGE_SIZE - (64 << 20))

bool writer_plan(Writer *writer, const Model *model, const char *path, bool link_weights,
                 Error *err)
{
    Arena *arena = &writer->arena;
    writer->model = model;
    writer->path = path;
    writer->links = (Map){.arena = arena};
    if (link_weights && !(check_destination(model, path, NULL, err) &&
                          locate_data_files(model, path, &writer->links, err)))
        return false;

    const char *data_path = arena_printf(arena, "%s.data", path);
    writer->skeleton = export_model(model, arena);
    writer->storage = (Storage){.data_name = model->sources.count > 1 ? path_name(data_path) : NULL,
                                .links = &writer->links};
    writer->layout = splice_tensors(&writer->skeleton, writer->storage, arena);
    if (writer->layout.model.size > LARGEST_INLINE_MODEL && !writer->storage.data_name) {
        writer->storage.data_name = path_name(data_path);
        writer->layout = splice_tensors(&writer->skeleton, writer->storage, arena);
    }
    if (writer->layout.model.size > MAX_MESSAGE_SIZE)
        return fail(err, "%s: the graph would exceed protobuf's 2 GiB even without its weights",
                    path);

    if (writer->layout.data.size) {
        writer->data_path = data_path;
        EACH (location, writer->layout.linked)
            if (path_replaces(arena, data_path,
                              path_join(arena, path_folder(arena, path), *location)))
                return fail(err,
                            "--link-weights: %s would be both linked to and replaced; choose "
                            "another output name",
                            data_path);
    }
    return check_destination(model, path, writer->data_path, err);
}

static bool exists(const char *path)
{
    return path && os_entry_exists(path);
}

/* A crash must not cost a file that was there before, so its replacement is flushed first. */
static bool replaces_files(const Writer *writer)
{
    return exists(writer->path) || exists(writer->data_path);
}

/* Tensors move between a model's files, so the most private of them decides for all. */
static Readers readers_of_result(const Writer *writer)
{
    Readers readers = {.circle = writer->is_private ? OWNER_ONLY : EVERYBODY};
    EACH (source, writer->model->sources)
        narrow_readers(&readers, &(*source)->status);
    const char *written[] = {writer->path, writer->data_path};
    FileStatus old;
    for (size_t i = 0; i < COUNT(written); i++)
        if (written[i] && os_status(written[i], &old))
            narrow_readers(&readers, &old);
    return readers;
}

static bool stage_file(Writer *writer, Temporary *file, const char *destination,
                       const FileLayout *layout, const Workers *workers, Error *err)
{
    if (!temporary_create(file, destination, readers_of_result(writer), &writer->arena, err))
        return false;
    if (!os_reserve(file->fd, layout->size))
        return fail(err, "%s: %s", destination, strerror(errno));
    return store_tensors(file->fd, destination, layout->placements, workers, err) &&
           temporary_close(file, replaces_files(writer), destination, err);
}

bool writer_stage(Writer *writer, const Workers *workers, Error *err)
{
    const Workers *quietly = &(Workers){.threads = workers->threads};
    if (writer->data_path) {
        if (!stage_file(writer, &writer->data, writer->data_path, &writer->layout.data, workers,
                        err))
            return false;
        Storage hidden = {.data_name = path_name(writer->data.path), .links = &writer->links};
        Layout layout = splice_tensors(&writer->skeleton, hidden, &writer->arena);
        if (!stage_file(writer, &writer->interim, writer->path, &layout.model, quietly, err))
            return false;
    }
    if (!stage_file(writer, &writer->final, writer->path, &writer->layout.model,
                    writer->data_path ? quietly : workers, err))
        return false;
    EACH (source, writer->model->sources)
        if (!source_check_unchanged(*source, err))
            return false;
    return true;
}

const char *writer_staged_path(const Writer *writer)
{
    return writer->data_path ? writer->interim.path : writer->final.path;
}

static Descriptor lock_folder_of(const char *path, LockKind kind)
{
    Arena arena = {0};
    Descriptor folder = os_lock_folder(path_folder(&arena, path), kind);
    arena_free(&arena);
    return folder;
}

Descriptor lock_against_commits(const char *path)
{
    return lock_folder_of(path, SHARED_LOCK);
}

/* Renames reach the disk in the order in which they were made only if each is flushed. Some file
 * systems cannot flush a folder, and stopping between two renames would be worse than going on. */
static bool rename_durably(Temporary *file, const char *path, Descriptor folder, Error *err)
{
    if (!temporary_rename(file, path, err))
        return false;
    if (folder != NO_DESCRIPTOR)
        os_flush(folder);
    return true;
}

/* The staged data under a second hidden name: a hard link where there are any, else a copy. */
static bool duplicate_data(Writer *writer, Error *err)
{
    if (temporary_link(&writer->duplicate, &writer->data, &writer->arena))
        return true;
    Source staged;
    if (!source_open(&staged, writer->data.path, err))
        return fail_in(err, "%s", writer->data.path);
    int64_t size = (int64_t)staged.status.size;
    Placement all = {.tensor = tensor_in_file(&writer->arena, U8, 1, &size, &staged, 0)};
    bool ok =
        stage_file(writer, &writer->duplicate, writer->data_path,
                   &(FileLayout){.placements = {.at = &all, .count = 1}, .size = (uint64_t)size},
                   &(Workers){.threads = 1}, err);
    source_close(&staged);
    return ok;
}

/* The onnx package refuses a data file that has two names. */
static bool drop_hidden_name(Writer *writer, Error *err)
{
    const char *hidden = writer->data.path;
    temporary_keep(&writer->data);
    return os_remove(hidden) ||
           fail(err, "%s is the new model, but %s could not be removed (%s); delete it",
                writer->path, hidden, strerror(errno));
}

/* The old graph must be gone before its data is, and the new one cannot name that data before it
 * is there. The interim graph bridges the two steps. */
static bool replace_pair(Writer *writer, Descriptor folder, Error *err)
{
    if (!rename_durably(&writer->interim, writer->path, folder, err))
        return false;
    if (rename_durably(&writer->duplicate, writer->data_path, folder, err) &&
        rename_durably(&writer->final, writer->path, folder, err))
        return drop_hidden_name(writer, err);
    /* The model needs the hidden name, so the real one goes. */
    if (!writer->duplicate.path)
        os_remove(writer->data_path);
    const char *kept = writer->data.path;
    temporary_keep(&writer->data);
    return fail_in(err, "%s is the new model, but has its weights in %s until it is written again",
                   writer->path, kept);
}

static bool add_files(Writer *writer, Descriptor folder, Error *err)
{
    if (writer->data_path && !rename_durably(&writer->data, writer->data_path, folder, err))
        return false;
    if (rename_durably(&writer->final, writer->path, folder, err))
        return true;
    if (writer->data_path)
        os_remove(writer->data_path);
    return false;
}

typedef struct Commit {
    Writer *writer;
    bool replaces_pair;
    Descriptor flushed_folder; /* or NO_DESCRIPTOR */
    Error *err;
    bool succeeded;
} Commit;

static void rename_files(void *context)
{
    Commit *commit = context;
    if (commit->replaces_pair)
        commit->succeeded = replace_pair(commit->writer, commit->flushed_folder, commit->err);
    else
        commit->succeeded = add_files(commit->writer, commit->flushed_folder, commit->err);
}

void writer_close_replaced(const Writer *writer, const Model *model)
{
    const char *written[] = {writer->path, writer->data_path};
    FileStatus old;
    for (size_t i = 0; i < COUNT(written); i++)
        EACH (source, model->sources)
            if (written[i] && os_status(written[i], &old) && is_same_file(&old, &(*source)->status))
                source_close(*source);
}

static bool commit_under_lock(Writer *writer, Descriptor folder, Error *err)
{
    /* Another run may have committed since the plan was checked. */
    if (!check_destination(writer->model, writer->path, writer->data_path, err) ||
        (writer->layout.linked.count && !check_data_files_stayed(writer->model, err)))
        return false;
    writer_close_replaced(writer, writer->model);
    if (!check_may_replace(writer->path, err) || !check_may_replace(writer->data_path, err))
        return false;
    Commit commit = {.writer = writer,
                     .replaces_pair = writer->data_path && exists(writer->path),
                     .flushed_folder = replaces_files(writer) ? folder : NO_DESCRIPTOR,
                     .err = err};
    if (commit.replaces_pair && !duplicate_data(writer, err))
        return false;
    /* Between two renames, writer_abandon() would remove data that the model already names. */
    os_run_uninterrupted(rename_files, &commit);
    return commit.succeeded;
}

bool writer_commit(Writer *writer, Error *err)
{
    Descriptor folder = lock_folder_of(writer->path, EXCLUSIVE_LOCK);
    bool ok = commit_under_lock(writer, folder, err);
    os_unlock_folder(folder);
    return ok;
}

void writer_abandon(const Writer *writer)
{
    temporary_abandon(&writer->data);
    temporary_abandon(&writer->duplicate);
    temporary_abandon(&writer->interim);
    temporary_abandon(&writer->final);
}

void writer_free(Writer *writer)
{
    temporary_remove(&writer->data);
    temporary_remove(&writer->duplicate);
    temporary_remove(&writer->interim);
    temporary_remove(&writer->final);
    buffer_free(&writer->skeleton.bytes);
    arena_free(&writer->arena);
    *writer = (Writer){0};
}
