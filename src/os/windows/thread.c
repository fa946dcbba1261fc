#include "os/thread.h"

#include "os/windows/win32.h"

#include <fenv.h>
#include <float.h>
#include <locale.h>
#include <process.h>
#include <stdlib.h>

/* A process stays in one group of at most 64 processors, unless it asks for more. */
int os_processors(void)
{
    DWORD_PTR allowed, all;
    return GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed
               ? __builtin_popcountll(allowed)
               : (int)MAX(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

void os_run_in_default_environment(ThreadFunction *function, void *context)
{
    Arena arena = {0};
    int host_scope = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
    const char *host_locale = arena_printf(&arena, "%s", setlocale(LC_ALL, NULL));
    setlocale(LC_ALL, "C");
    fenv_t host_floats;
    fegetenv(&host_floats);
    /* mingw's fesetenv() resets the x87 unit alone. */
    const unsigned vector_controls = _MCW_RC | _MCW_EM | _MCW_DN, host_controls = _controlfp(0, 0);
    fesetenv(FE_DFL_ENV);
    /* Masks every exception. The clear bits mean rounding to nearest, and keeping denormals. */
    _controlfp(_MCW_EM, vector_controls);

    function(context);

    _controlfp(host_controls, vector_controls);
    fesetenv(&host_floats);
    setlocale(LC_ALL, host_locale);
    _configthreadlocale(host_scope);
    arena_free(&arena);
}

typedef struct Task {
    ThreadFunction *function;
    void *context;
} Task;

static unsigned __stdcall run_task(void *argument)
{
    const Task *task = argument;
    os_run_in_default_environment(task->function, task->context);
    return 0;
}

void os_run_on_threads(size_t count, ThreadFunction *function, void *context)
{
    Task task = {.function = function, .context = context};
    Descriptor *threads = reallocate(NULL, count, sizeof *threads);
    size_t started = 0;
    while (started + 1 < count &&
           (threads[started] = (Descriptor)_beginthreadex(NULL, STACK_SIZE, run_task, &task,
                                                          STACK_SIZE_PARAM_IS_A_RESERVATION, NULL)))
        started++;
    function(context);
    for (size_t i = 0; i < started; i++) {
        WaitForSingleObject(HANDLE_OF(threads[i]), INFINITE);
        os_close(threads[i]);
    }
    free(threads);
}

static SRWLOCK uninterrupted_work = SRWLOCK_INIT;

void os_run_uninterrupted(ThreadFunction *function, void *context)
{
    AcquireSRWLockShared(&uninterrupted_work);
    function(context);
    ReleaseSRWLockShared(&uninterrupted_work);
}

void end_uninterrupted_work(void)
{
    AcquireSRWLockExclusive(&uninterrupted_work);
}

struct Mutex {
    SRWLOCK native;
};

Mutex *mutex_new(void)
{
    Mutex *mutex = reallocate(NULL, 1, sizeof *mutex);
    InitializeSRWLock(&mutex->native);
    return mutex;
}

void mutex_lock(Mutex *mutex)
{
    AcquireSRWLockExclusive(&mutex->native);
}

void mutex_unlock(Mutex *mutex)
{
    ReleaseSRWLockExclusive(&mutex->native);
}

void mutex_free(Mutex *mutex)
{
    free(mutex);
}
