/* Shared libraries that are loaded at run time, and never unloaded. */
#pragma once

#include "base/error.h"

#if defined(_WIN32)
#define LIBRARY_SUFFIX ".dll"
#elif defined(__APPLE__)
#define LIBRARY_SUFFIX ".dylib"
#else
#define LIBRARY_SUFFIX ".so"
#endif

typedef struct SharedLibrary SharedLibrary;

/* Searches beside this program and where the system keeps libraries, but not in the working folder.
 * `name` has no prefix or suffix, as in "onnxruntime". `version` is the number that follows it in a
 * file name such as libonnxruntime.so.1, or NULL. */
SharedLibrary *os_find_library(const char *name, const char *version, Error *err);
/* Never searches, even if the path has no folder. */
SharedLibrary *os_open_library(const char *path, Error *err);

/* Cast it to the function's own type. */
typedef void (*AnyFunction)(void);
AnyFunction os_library_function(SharedLibrary *library, const char *name, Error *err);

/* The file that holds a library's function of this name, or NULL. */
const char *os_library_path(Arena *arena, SharedLibrary *library, const char *function);
