/* Questions about this process and its surroundings. None of them changes anything. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stdio.h>

long os_process_id(void);
/* One that understands ANSI escape sequences. */
bool os_is_terminal(FILE *stream);
/* $TMPDIR, or the system's default. */
const char *os_temporary_folder(Arena *arena);
/* From a clock that never goes back. */
double os_seconds(void);

/* The first line that a Python program prints when the PATH's python3 (on Windows, python) runs it,
 * or NULL. The program must hold no double quote, backquote, dollar sign or backslash. Its stderr
 * is dropped. */
const char *os_ask_python(Arena *arena, const char *program);
