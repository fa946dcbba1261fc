#include "files/staging.h"

#include "base/text.h"
#include "files/destination.h"
#include "files/export.h"
#include "files/folder.h"
#include "files/manifest.h"
#include "files/temporary.h"
#include "os/folder.h"
#include "os/path.h"
#include "os/process.h"
#include "os/thread.h"
#include "weights/store.h"

#include <errno.h>

typedef struct StagedEntry {
    const char *path;
    const char *name; /* if it is a file of ours; NULL for a folder, or a link to the user's file */
    const struct StagedEntry *earlier;
} StagedEntry;

/* It is recorded before it exists, so that a signal finds it. */
static const char *record(Staging *staging, const char *path, const char *name)
{
    StagedEntry entry = {.path = path, .name = name, .earlier = staging->entries};
    staging->entries = arena_copy(&staging->arena, &entry, 1, sizeof entry);
    return path;
}

static const char *staged(Staging *staging, const char *name)
{
    return path_join(&staging->arena, staging->path, name);
}

static const char *existing(Staging *staging, const char *name)
{
    return path_join(&staging->arena, staging->real, name);
}

/* The user's files could not move out of it. */
static bool check_may_change(const char *path, const char *shown, Error *err)
{
    return os_may_change_folder(path) ||
           fail(err, "%s: %s, so the output cannot be replaced; move it, or choose another folder",
                shown, strerror(errno));
}

static bool locate_destination(Staging *staging, Error *err)
{
    Arena *arena = &staging->arena;
    const char *given = staging->destination;
    staging->real = path_real(arena, given);
    if (!staging->real) {
        const char *parent = errno == ENOENT ? path_real(arena, path_folder(arena, given)) : NULL;
        if (!parent)
            return fail(err, "%s: the output folder cannot be made: %s", given, strerror(errno));
        staging->real = path_join(arena, parent, path_last_name(arena, given));
        return !os_entry_exists(staging->real) || fail(err, "%s: is a link to nothing", given);
    }
    FileStatus own, above;
    if (!os_status(staging->real, &own) || own.kind != FOLDER)
        return fail(err, "%s: is a file, and the result of a folder is a folder", given);
    if (!check_may_change(staging->real, given, err))
        return false;
    const char *working = path_real(arena, ".");
    if (working && (equals(working, staging->real) || path_under(working, staging->real)))
        return fail(err,
                    "%s: holds the working folder, so it cannot be replaced; name a new folder",
                    given);
    return (os_status(path_folder(arena, staging->real), &above) && above.device == own.device) ||
           fail(err, "%s: is a mount point, so it cannot be replaced; name a folder in it", given);
}

static bool set_permissions_like(const char *folder, const char *old)
{
    FileStatus status;
    if (!os_status(old, &status))
        return true;
    Descriptor opened = os_open_to_read(folder);
    os_set_group(opened, status.group);
    bool ok = os_set_permissions(opened, status.permissions);
    return os_close(opened) && ok;
}

static void create_hidden_folder(void *context)
{
    Staging *staging = context;
    const char *parent = staging->is_trial ? os_temporary_folder(&staging->arena)
                                           : path_folder(&staging->arena, staging->real);
    for (unsigned attempt = 0; !staging->path && (attempt == 0 || errno == EEXIST); attempt++) {
        const char *path =
            path_join(&staging->arena, parent, temporary_name(&staging->arena, attempt));
        if (os_create_folder(path))
            staging->path = record(staging, path, NULL);
    }
}

bool staging_begin(Staging *staging, const char *destination, bool is_trial, Error *err)
{
    staging->destination = destination;
    staging->is_trial = is_trial;
    if (!locate_destination(staging, err))
        return false;
    os_run_uninterrupted(create_hidden_folder, staging);
    if (!staging->path)
        return fail(err, "%s: cannot write beside it: %s", destination, strerror(errno));
    /* Some file systems have no permissions. */
    set_permissions_like(staging->path, staging->real);
    return true;
}

static bool create_folders(Staging *staging, const char *name)
{
    if (equals(name, ".") || is_folder(staged(staging, name)))
        return true;
    if (!create_folders(staging, path_folder(&staging->arena, name)) ||
        !os_create_folder(record(staging, staged(staging, name), NULL)))
        return false;
    set_permissions_like(staged(staging, name), existing(staging, name));
    return true;
}

const char *staging_add(Staging *staging, const char *name, Error *err)
{
    if (create_folders(staging, path_folder(&staging->arena, name)))
        return record(staging, staged(staging, name), arena_printf(&staging->arena, "%s", name));
    error_set(err, "%s: %s: %s", staging->destination, name, strerror(errno));
    return NULL;
}

static bool store(Staging *staging, const char *name, const Tensor *bytes, Readers readers,
                  Error *err)
{
    const char *path = staging_add(staging, name, err);
    if (!path)
        return false;
    Descriptor file =
        os_create(path, readers.circle == EVERYBODY ? READ_BITS | WRITE_BITS
                                                    : (READ_BITS | WRITE_BITS) & OWNER_BITS);
    const char *shown = path_join(&staging->arena, staging->destination, name);
    if (file == NO_DESCRIPTOR)
        return fail(err, "%s: %s", shown, strerror(errno));
    if (readers.circle == ONE_GROUP)
        admit_readers(file, readers, READ_BITS | (WRITE_BITS & OWNER_BITS));
    Placement all = {.tensor = bytes};
    bool ok = store_tensors(file, shown, (Placements){.at = &all, .count = 1},
                            &(Workers){.threads = 1}, err);
    return (os_close(file) || !ok || fail(err, "%s: %s", shown, strerror(errno))) && ok;
}

bool staging_write(Staging *staging, const char *name, const Buffer *text, Error *err)
{
    int64_t size = (int64_t)text->size;
    return store(staging, name, tensor_in_memory(&staging->arena, U8, 1, &size, text->bytes),
                 (Readers){0}, err);
}

bool staging_copy(Staging *staging, const char *name, const char *original, Error *err)
{
    Source source;
    if (!source_open(&source, original, err))
        return fail_in(err, "%s", original);
    int64_t size = (int64_t)source.status.size;
    Readers readers = {0};
    narrow_readers(&readers, &source.status);
    bool ok = store(staging, name, tensor_in_file(&staging->arena, U8, 1, &size, &source, 0),
                    readers, err);
    source_close(&source);
    return ok;
}

/* ---- The old folder ---- */

/* What it holds, with each folder before its entries. Links are not followed. */
static void list_tree(Arena *arena, const char *root, const char *under, Strings *names)
{
    Strings entries = os_list_folder(arena, path_join(arena, root, under));
    EACH (entry, entries) {
        const char *name = path_join(arena, under, *entry);
        FileStatus status;
        PUSH(arena, names, name);
        if (os_status_of_entry(path_join(arena, root, name), &status) && status.kind == FOLDER)
            list_tree(arena, root, name, names);
    }
}

static bool is_real_folder(const char *path)
{
    FileStatus status;
    return os_status_of_entry(path, &status) && status.kind == FOLDER;
}

typedef struct OldFolder {
    Strings names;
    Strings replaced; /* ours, and those that are the same as the file that takes their name */
    Strings borrowed; /* the latter, which stay the user's */
} OldFolder;

static bool is_taken(Staging *staging, const char *name)
{
    for (const StagedEntry *entry = staging->entries; entry; entry = entry->earlier)
        if (entry->name && equals(entry->name, name))
            return true;
    return os_entry_exists(staged(staging, name));
}

static bool check_is_unclaimed(Staging *staging, const OldFolder *old, const char *name, Error *err)
{
    Arena *arena = &staging->arena;
    const char *path = existing(staging, name);
    if (!path_has_extension(name, ".data") || is_among(old->borrowed, name))
        return true;
    const char *model = arena_printf(arena, "%.*s", (int)(strlen(name) - strlen(".data")), name);
    const char *owner =
        find_owner(arena, path, is_among(old->replaced, model) ? existing(staging, model) : NULL);
    return !owner ||
           fail(err,
                "%s: holds the weights of %s; choose another folder, or remove that model first",
                path, owner);
}

static bool read_old_folder(Staging *staging, OldFolder *old, Error *err)
{
    Arena *arena = &staging->arena;
    *old = (OldFolder){.replaced = find_own_files(arena, staging->real)};
    list_tree(arena, staging->real, ".", &old->names);
    EACH (name, old->names) {
        const char *was = existing(staging, *name), *now = staged(staging, *name);
        if (is_real_folder(was) &&
            !check_may_change(was, path_join(arena, staging->destination, *name), err))
            return false;
        if (is_among(old->replaced, *name) || !is_taken(staging, *name) ||
            (is_real_folder(was) && is_real_folder(now)))
            continue;
        FileStatus status;
        if (!os_status_of_entry(was, &status) || status.kind != REGULAR_FILE ||
            !have_same_bytes(was, now))
            return fail(err,
                        "%s: would be replaced, but rewrite did not write it as it is; move it, or "
                        "choose another folder",
                        path_join(arena, staging->destination, *name));
        PUSH(arena, &old->replaced, *name);
        PUSH(arena, &old->borrowed, *name);
    }
    EACH (name, old->replaced)
        if (!check_is_unclaimed(staging, old, *name, err) ||
            !check_may_replace(path_join(arena, staging->destination, *name), err))
            return false;
    return true;
}

bool staging_check(Staging *staging, Error *err)
{
    return read_old_folder(staging, &(OldFolder){0}, err);
}

/* ---- The commit ---- */

/* A crash must not cost the old folder, so its replacement is flushed first. */
static bool finish_own_files(Staging *staging, const OldFolder *old, Error *err)
{
    Buffer manifest = {0};
    bool ok = true, replaces = os_entry_exists(staging->real);
    for (const StagedEntry *entry = staging->entries; ok && entry; entry = entry->earlier)
        if (entry->name && os_entry_exists(entry->path) && !is_among(old->borrowed, entry->name))
            ok = add_to_manifest(&manifest, staging->path, entry->name, err);
    ok = ok && staging_write(staging, MANIFEST, &manifest, err);
    buffer_free(&manifest);
    for (const StagedEntry *entry = staging->entries; ok && replaces && entry;
         entry = entry->earlier)
        ok = os_flush_path(entry->path) || !entry->name || errno == ENOENT ||
             fail(err, "%s: %s", staging->destination, strerror(errno));
    return ok;
}

/* So that they are in both folders at the moment of the exchange. What cannot be linked is moved
 * afterwards. */
static void link_users_files(Staging *staging, const OldFolder *old)
{
    EACH (name, old->names) {
        if (is_among(old->replaced, *name))
            continue;
        const char *path = existing(staging, *name);
        if (!is_real_folder(path) && create_folders(staging, path_folder(&staging->arena, *name)))
            os_link(path, record(staging, staged(staging, *name), NULL));
        else if (!os_list_folder(&staging->arena, path).count)
            create_folders(staging, *name);
    }
}

typedef struct Exchange {
    Staging *staging;
    const OldFolder *old;
    int cause; /* 0, or the errno of the failure */
} Exchange;

/* The old folder now has the hidden name. It is listed again, as files may have been added. */
static void empty_old_folder(Staging *staging, const OldFolder *old)
{
    Strings names = {0};
    list_tree(&staging->arena, staging->path, ".", &names);
    EACH (name, names) {
        const char *was = staged(staging, *name), *now = existing(staging, *name);
        FileStatus a, b;
        if (is_real_folder(was) && (is_among(old->names, *name) || os_create_folder(now)))
            continue;
        if (is_among(old->replaced, *name) ||
            (os_status_of_entry(was, &a) && os_status_of_entry(now, &b) && is_same_file(&a, &b)))
            os_remove(was);
        else
            os_rename(was, now);
    }
    for (size_t i = names.count; i > 0; i--)
        os_remove_folder(staged(staging, names.at[i - 1]));
    if (!os_remove_folder(staging->path))
        staging->leftovers = staging->path;
}

/* Leaves the old folder at staging->path. Where the system cannot do it in one step, the
 * destination's name leads nowhere for a moment. */
static bool swap_names(Staging *staging)
{
    if (os_exchange_folders(staging->path, staging->real))
        return true;
    const char *spare = arena_printf(&staging->arena, "%s.old", staging->path);
    if (!os_rename(staging->real, spare))
        return false;
    if (os_rename(staging->path, staging->real)) {
        staging->path = spare;
        return true;
    }
    int cause = errno;
    if (!os_rename(spare, staging->real))
        staging->leftovers = spare;
    errno = cause;
    return false;
}

static void exchange_folders(void *context)
{
    Exchange *exchange = context;
    Staging *staging = exchange->staging;
    bool replaces = os_entry_exists(staging->real);
    if (!(replaces ? swap_names(staging) : os_rename(staging->path, staging->real))) {
        exchange->cause = errno;
        return;
    }
    staging->entries = NULL;
    if (replaces)
        empty_old_folder(staging, exchange->old);
}

bool staging_commit(Staging *staging, Error *err)
{
    Descriptor lock = os_lock_folder(path_folder(&staging->arena, staging->real), EXCLUSIVE_LOCK);
    OldFolder old;
    Exchange exchange = {.staging = staging, .old = &old};
    bool ok = read_old_folder(staging, &old, err) && finish_own_files(staging, &old, err);
    if (ok) {
        link_users_files(staging, &old);
        os_run_uninterrupted(exchange_folders, &exchange);
    }
    os_unlock_folder(lock);
    if (exchange.cause && staging->leftovers)
        return fail(err, "%s: %s; the old folder is now %s", staging->destination,
                    strerror(exchange.cause), staging->leftovers);
    return ok &&
           (!exchange.cause || fail(err, "%s: %s", staging->destination, strerror(exchange.cause)));
}

void staging_abandon(const Staging *staging)
{
    for (const StagedEntry *entry = staging->entries; entry; entry = entry->earlier)
        if (!os_remove(entry->path))
            os_remove_folder(entry->path);
}

void staging_free(Staging *staging)
{
    staging_abandon(staging);
    staging->entries = NULL;
    arena_free(&staging->arena);
    *staging = (Staging){0};
}
