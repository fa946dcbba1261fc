/* Changes to the whole process. They are for the program that owns it, never for the library. */
#pragma once

/* Fills in closed standard streams, makes a write to a broken pipe or past the file size limit fail
 * instead of killing, and allows as many open files as the system does. On Windows, makes the
 * streams pass bytes as they are, and a console take them as UTF-8. */
void os_prepare_process(void);

/* What follows the program's name in main()'s arguments, with a NULL at the end. On Windows they
 * are read anew, since main() gets only what the local code page can spell. */
const char *const *os_arguments(char **argv);

/* Has `clean_up` called at exit(), and before a signal ends the process. For a signal it runs in a
 * handler, on the calling thread; on Windows, while that thread stands still. Signals that are
 * ignored stay so. Call this once. */
void os_clean_up_at_end(void (*clean_up)(void));
