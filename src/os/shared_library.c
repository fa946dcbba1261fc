#include "os/shared_library.h"

#include <dlfcn.h>
#include <string.h>

SharedLibrary *os_find_library(const char *name, Error *err)
{
    SharedLibrary *library = dlopen(name, RTLD_NOW);
    if (!library)
        error_set(err, "%s", dlerror());
    return library;
}

SharedLibrary *os_open_library(const char *path, Error *err)
{
    Arena arena = {0};
    /* dlopen() searches only for a name without a slash. */
    SharedLibrary *library =
        os_find_library(strchr(path, '/') ? path : arena_printf(&arena, "./%s", path), err);
    arena_free(&arena);
    return library;
}

AnyFunction os_library_function(SharedLibrary *library, const char *name, Error *err)
{
    void *symbol = dlsym(library, name);
    if (!symbol)
        error_set(err, "%s", dlerror());
    /* ISO C has no cast from an object pointer to a function pointer. */
    AnyFunction function;
    memcpy(&function, &symbol, sizeof symbol);
    return function;
}

const char *os_library_path(SharedLibrary *library, const char *function)
{
    Dl_info info;
    return dladdr(dlsym(library, function), &info) ? info.dli_fname : NULL;
}
