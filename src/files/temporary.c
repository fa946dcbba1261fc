#include "files/temporary.h"

#include "os/path.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { USUAL_MODE = 0666, PRIVATE_MODE = 0600 };

/* What terminals, supervisors and batch schedulers end a process with. */
static const int interrupts[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                 SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};

/* The program's only mutable globals, since a signal handler has no other way to find them. */
static _Atomic(const char *) pending[8];
static bool is_watching;
static pthread_t owner;

static void remove_pending(void)
{
    for (size_t i = 0; i < COUNT(pending); i++) {
        const char *path = pending[i];
        if (path)
            unlink(path);
    }
}

/* Only the thread that owns the files acts. Any other, such as one of ONNX Runtime's, would do so
 * while interrupts are held, and remove the data that a model already points at. The handler stays
 * in place until the files are gone, since `timeout` and impatient people signal twice. */
static void on_interrupt(int number)
{
    if (!pthread_equal(pthread_self(), owner)) {
        pthread_kill(owner, number);
        return;
    }
    remove_pending();
    signal(number, SIG_DFL);
    raise(number);
}

static sigset_t interrupt_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT(interrupts); i++)
        sigaddset(&set, interrupts[i]);
    return set;
}

static void watch_for_exit(void)
{
    if (is_watching)
        return;
    is_watching = true;
    owner = pthread_self();
    atexit(remove_pending);
    struct sigaction old, action = {.sa_mask = interrupt_set(), .sa_flags = SA_RESTART};
    action.sa_handler = on_interrupt;
    for (size_t i = 0; i < COUNT(interrupts); i++)
        if (sigaction(interrupts[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(interrupts[i], &action, NULL);
}

void hold_interrupts(bool hold)
{
    sigset_t set = interrupt_set();
    pthread_sigmask(hold ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

static void exchange_pending(const char *old, const char *path)
{
    size_t i = 0;
    while (pending[i] != old) {
        i++;
        assert(i < COUNT(pending));
    }
    pending[i] = path;
}

bool is_temporary_name(const char *name)
{
    return fnmatch(".rewrite-*.tmp", name, 0) == 0;
}

/* Claims an unused hidden name in the folder of `beside`, as a link to `original`, or else as a new
 * file of this mode. */
static bool claim(Temporary *file, const char *beside, const char *original, mode_t mode,
                  Arena *arena)
{
    watch_for_exit();
    const char *folder = path_folder(arena, beside);
    for (unsigned attempt = 0;; attempt++) {
        const char *name = arena_printf(arena, ".rewrite-%ld-%u.tmp", (long)getpid(), attempt);
        const char *path = path_join(arena, folder, name);
        hold_interrupts(true);
        int result = original ? link(original, path)
                              : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        int cause = errno;
        if (result >= 0) {
            *file = (Temporary){.path = path, .fd = original ? -1 : result};
            exchange_pending(NULL, path);
        }
        hold_interrupts(false);
        errno = cause;
        if (result >= 0 || cause != EEXIST)
            return result >= 0;
    }
}

static mode_t current_umask(void)
{
    mode_t mask = umask(S_IRWXG | S_IRWXO);
    umask(mask);
    return mask;
}

bool temporary_create(Temporary *file, const char *destination, Readers readers, Arena *arena,
                      Error *err)
{
    struct stat old;
    bool replaces = stat(destination, &old) == 0;
    /* Whoever opens a file while it is empty can read all that is written later. */
    bool starts_private = replaces || readers.circle != EVERYBODY;
    if (!claim(file, destination, NULL, starts_private ? PRIVATE_MODE : USUAL_MODE, arena)) {
        int cause = errno;
        const char *folder = path_folder(arena, destination);
        if (cause == EACCES || cause == EPERM || cause == EROFS)
            return fail(err, "%s: the output folder '%s' is read-only (%s); name another with -o",
                        destination, folder, strerror(cause));
        return fail(err, "%s: cannot write in '%s': %s", destination, folder, strerror(cause));
    }
    if (starts_private)
        admit_readers(file->fd, readers,
                      replaces ? old.st_mode & 0777 : USUAL_MODE & ~current_umask());
    return true;
}

bool temporary_link(Temporary *file, const Temporary *original, Arena *arena)
{
    return claim(file, original->path, original->path, 0, arena);
}

bool temporary_close(Temporary *file, bool durable, const char *destination, Error *err)
{
    if (durable && fsync(file->fd) != 0)
        return fail(err, "%s: %s", destination, strerror(errno));
    int result = close(file->fd);
    file->fd = -1;
    return result == 0 || fail(err, "%s: %s", destination, strerror(errno));
}

bool temporary_rename(Temporary *file, const char *destination, Error *err)
{
    if (rename(file->path, destination) != 0)
        return fail(err, "%s: %s", destination, strerror(errno));
    temporary_keep(file);
    return true;
}

void temporary_keep(Temporary *file)
{
    exchange_pending(file->path, NULL);
    file->path = NULL;
}

void temporary_remove(Temporary *file)
{
    if (!file->path)
        return;
    if (file->fd >= 0)
        close(file->fd);
    unlink(file->path);
    temporary_keep(file);
}
