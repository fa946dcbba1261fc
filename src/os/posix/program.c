#include "os/program.h"

#include "base/arena.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

void os_prepare_process(void)
{
    /* A model file must never get the number of a closed standard stream. These stand-ins are
     * read-only, so that writing to such a stream still fails. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* A model may have a data file for each tensor, and all stay open. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
#ifdef OPEN_MAX
        /* macOS says that there is no limit, and refuses more than this. */
        files.rlim_cur = MIN(files.rlim_max, OPEN_MAX);
#endif
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

const char *const *os_arguments(char **argv)
{
    return (const char *const *)argv + 1;
}

/* What terminals, supervisors and batch schedulers end a process with. */
static const int interrupts[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,
                                 SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};

/* A signal handler has no other way to find these. */
static void (*registered_clean_up)(void);
static pthread_t owner;

/* Only the owner acts. Any other thread, such as one of ONNX Runtime's, would do so in the midst of
 * the owner's os_run_uninterrupted(). The handler stays in place until the clean-up is done, since
 * `timeout` and impatient people signal twice. */
static void on_interrupt(int number)
{
    if (!pthread_equal(pthread_self(), owner)) {
        pthread_kill(owner, number);
        return;
    }
    registered_clean_up();
    signal(number, SIG_DFL);
    raise(number);
}

void os_clean_up_at_end(void (*clean_up)(void))
{
    registered_clean_up = clean_up;
    owner = pthread_self();
    atexit(clean_up);

    struct sigaction action = {.sa_flags = SA_RESTART};
    action.sa_handler = on_interrupt;
    sigemptyset(&action.sa_mask);
    for (size_t i = 0; i < COUNT(interrupts); i++)
        sigaddset(&action.sa_mask, interrupts[i]);
    for (size_t i = 0; i < COUNT(interrupts); i++) {
        struct sigaction inherited;
        if (sigaction(interrupts[i], NULL, &inherited) == 0 && inherited.sa_handler == SIG_DFL)
            sigaction(interrupts[i], &action, NULL);
    }
}
