/* Shared libraries that are loaded at run time, and never unloaded. */
#pragma once

#include "base/error.h"

typedef struct SharedLibrary SharedLibrary;

/* Searches for a file name where the system's loader does, and on our own run path. */
SharedLibrary *os_find_library(const char *name, Error *err);
/* Never searches, even if the path has no folder. */
SharedLibrary *os_open_library(const char *path, Error *err);

/* Cast it to the function's own type. */
typedef void (*AnyFunction)(void);
AnyFunction os_library_function(SharedLibrary *library, const char *name, Error *err);

/* The file that holds a library's function of this name, or NULL. */
const char *os_library_path(SharedLibrary *library, const char *function);
