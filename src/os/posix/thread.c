#include "os/thread.h"

#include "base/arena.h"

#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

int os_processors(void)
{
#if defined(__linux__) && !defined(PORTABLE)
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
#else
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
#endif
}

void os_run_in_default_environment(ThreadFunction *function, void *context)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        out_of_memory();
    locale_t host_locale = uselocale(plain);
    fenv_t host_floats;
    fegetenv(&host_floats);
    fesetenv(FE_DFL_ENV);

    function(context);

    fesetenv(&host_floats);
    uselocale(host_locale);
    freelocale(plain);
}

typedef struct Task {
    ThreadFunction *function;
    void *context;
} Task;

static void *run_task(void *argument)
{
    const Task *task = argument;
    os_run_in_default_environment(task->function, task->context);
    return NULL;
}

void os_run_on_threads(size_t count, ThreadFunction *function, void *context)
{
    Task task = {.function = function, .context = context};
    pthread_t *threads = reallocate(NULL, count, sizeof *threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    size_t started = 0;
    while (started + 1 < count &&
           pthread_create(&threads[started], &attributes, run_task, &task) == 0)
        started++;
    function(context);
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
    free(threads);
}

void os_run_uninterrupted(ThreadFunction *function, void *context)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    function(context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

struct Mutex {
    pthread_mutex_t native;
};

Mutex *mutex_new(void)
{
    Mutex *mutex = reallocate(NULL, 1, sizeof *mutex);
    pthread_mutex_init(&mutex->native, NULL);
    return mutex;
}

void mutex_lock(Mutex *mutex)
{
    pthread_mutex_lock(&mutex->native);
}

void mutex_unlock(Mutex *mutex)
{
    pthread_mutex_unlock(&mutex->native);
}

void mutex_free(Mutex *mutex)
{
    pthread_mutex_destroy(&mutex->native);
    free(mutex);
}
