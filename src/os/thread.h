/* Threads, and the state that each has of its own. */
#pragma once

#include <stddef.h>

/* The number of processors that this process may use. */
int os_processors(void);

/* What Linux gives a thread by default. Other systems give less unless they are asked. */
enum { STACK_SIZE = 8 << 20 };

typedef void ThreadFunction(void *context);

/* Calls the function in the "C" locale and the default floating-point environment, whatever the
 * host program has chosen, and then gives this thread its own back. No other thread is affected. */
void os_run_in_default_environment(ThreadFunction *function, void *context);

/* Calls the function on this thread and on up to `count` - 1 new ones, and waits for all. The new
 * ones have the default environment. */
void os_run_on_threads(size_t count, ThreadFunction *function, void *context);

/* Calls the function while signals to this thread, or Ctrl+C on Windows, wait. */
void os_run_uninterrupted(ThreadFunction *function, void *context);

typedef struct Mutex Mutex;

Mutex *mutex_new(void);
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);
void mutex_free(Mutex *mutex);
