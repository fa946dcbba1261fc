/* Changes to the whole process. They are for the program that owns it, never for the library. */
#pragma once

/* Fills in closed standard streams, makes a write to a broken pipe or past the file size limit fail
 * instead of killing, and allows as many open files as the system does. */
void os_prepare_process(void);

/* Has `clean_up` called at exit(), and before a signal ends the process. For a signal it runs in a
 * handler, on the calling thread. Signals that are ignored stay so. Call this once. */
void os_clean_up_at_end(void (*clean_up)(void));
