#include "files/temporary.h"

#include "base/glob.h"
#include "os/path.h"
#include "os/process.h"
#include "os/thread.h"

#include <errno.h>
#include <string.h>

enum { USUAL_MODE = READ_BITS | WRITE_BITS, PRIVATE_MODE = USUAL_MODE & OWNER_BITS };

const char *temporary_name(Arena *arena, unsigned attempt)
{
    return arena_printf(arena, ".rewrite-%ld-%u.tmp", os_process_id(), attempt);
}

bool is_temporary_name(const char *name)
{
    return glob_matches(".rewrite-*.tmp", name);
}

/* A request for an unused hidden name, and its outcome. */
typedef struct NameRequest {
    Temporary *file;
    const char *folder;
    const char *original;    /* to link to, or NULL for a new file */
    Permissions permissions; /* of a new file */
    Arena *arena;
    int cause; /* 0, or the errno of the failure */
} NameRequest;

static void try_names(void *context)
{
    NameRequest *request = context;
    Arena *arena = request->arena;
    request->cause = EEXIST;
    for (unsigned attempt = 0; request->cause == EEXIST; attempt++) {
        const char *path = path_join(arena, request->folder, temporary_name(arena, attempt));
        Descriptor fd = request->original ? NO_DESCRIPTOR : os_create(path, request->permissions);
        bool exists = request->original ? os_link(request->original, path) : fd != NO_DESCRIPTOR;
        request->cause = exists ? 0 : errno;
        if (exists) {
            request->file->fd = fd;
            request->file->path = path;
        }
    }
}

/* A signal handler must not find a file that exists and is not yet recorded. */
static bool claim_name(NameRequest *request)
{
    os_run_uninterrupted(try_names, request);
    return request->cause == 0;
}

/* What the umask leaves of the usual permissions. Reading the umask means setting it, for all the
 * threads of the process, so this looks at a new file that stays empty. */
static Permissions default_permissions(Temporary *probe, const char *folder, Arena *arena)
{
    NameRequest request = {
        .file = probe, .folder = folder, .permissions = USUAL_MODE, .arena = arena};
    FileStatus status;
    bool is_known = claim_name(&request) && os_status_of_open(probe->fd, &status);
    temporary_remove(probe);
    return is_known ? status.permissions : PRIVATE_MODE;
}

static bool fail_to_create(const char *destination, const NameRequest *request, Error *err)
{
    int cause = request->cause;
    if (cause == EACCES || cause == EPERM || cause == EROFS)
        return fail(err, "%s: the output folder '%s' is read-only (%s); name another with -o",
                    destination, request->folder, strerror(cause));
    return fail(err, "%s: cannot write in '%s': %s", destination, request->folder, strerror(cause));
}

bool temporary_create(Temporary *file, const char *destination, Readers readers, Arena *arena,
                      Error *err)
{
    const char *folder = path_folder(arena, destination);
    FileStatus old;
    bool replaces = os_status(destination, &old);
    /* Whoever opens a file while it is empty can read all that is written later. So unless it is
     * for everybody, it starts private, and is opened to its readers afterwards. */
    bool starts_private = replaces || readers.circle != EVERYBODY;
    bool is_opened_later = replaces || readers.circle == ONE_GROUP;
    Permissions wanted = PRIVATE_MODE;
    if (is_opened_later)
        wanted = replaces ? old.permissions : default_permissions(file, folder, arena);

    NameRequest request = {.file = file,
                           .folder = folder,
                           .permissions = starts_private ? PRIVATE_MODE : USUAL_MODE,
                           .arena = arena};
    if (!claim_name(&request))
        return fail_to_create(destination, &request, err);
    if (is_opened_later)
        admit_readers(file->fd, readers, wanted);
    return true;
}

bool temporary_link(Temporary *file, const Temporary *original, Arena *arena)
{
    return claim_name(&(NameRequest){.file = file,
                                     .folder = path_folder(arena, original->path),
                                     .original = original->path,
                                     .arena = arena});
}

bool temporary_close(Temporary *file, bool durable, const char *destination, Error *err)
{
    if (durable && !os_flush(file->fd))
        return fail(err, "%s: %s", destination, strerror(errno));
    bool is_closed = os_close(file->fd);
    file->fd = NO_DESCRIPTOR;
    return is_closed || fail(err, "%s: %s", destination, strerror(errno));
}

bool temporary_rename(Temporary *file, const char *destination, Error *err)
{
    if (!os_rename(file->path, destination))
        return fail(err, "%s: %s", destination, strerror(errno));
    file->path = NULL;
    return true;
}

void temporary_keep(Temporary *file)
{
    file->path = NULL;
}

void temporary_remove(Temporary *file)
{
    if (!file->path)
        return;
    if (file->fd != NO_DESCRIPTOR)
        os_close(file->fd);
    os_remove(file->path);
    file->path = NULL;
}

void temporary_abandon(const Temporary *file)
{
    const char *path = file->path;
    if (path)
        os_remove(path);
}
