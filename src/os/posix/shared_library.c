#include "os/shared_library.h"

#include <dlfcn.h>
#include <string.h>

/* Linux searches our run path and its own for a bare name. macOS would search the working folder
 * too, and not Homebrew's. */
#ifdef __APPLE__
static const char *const places[] = {"@rpath/", "/opt/homebrew/lib/",
                                     "/opt/homebrew/opt/openblas/lib/", "/usr/local/lib/"};
#define VERSIONED_NAME "%slib%s.%s.dylib"
#else
static const char *const places[] = {""};
#define VERSIONED_NAME "%slib%s.so.%s"
#endif

static SharedLibrary *load(const char *name, Error *err)
{
    SharedLibrary *library = dlopen(name, RTLD_NOW);
    if (!library)
        error_set(err, "%s", dlerror());
    return library;
}

/* The first failure is the one to report. */
SharedLibrary *os_find_library(const char *name, const char *version, Error *err)
{
    Arena arena = {0};
    Strings files = {0};
    for (size_t i = 0; i < COUNT(places); i++) {
        if (version)
            PUSH(&arena, &files, arena_printf(&arena, VERSIONED_NAME, places[i], name, version));
        PUSH(&arena, &files, arena_printf(&arena, "%slib%s" LIBRARY_SUFFIX, places[i], name));
    }
    SharedLibrary *library = NULL;
    Error later;
    for (size_t i = 0; !library && i < files.count; i++)
        library = load(files.at[i], i == 0 ? err : &later);
    arena_free(&arena);
    return library;
}

SharedLibrary *os_open_library(const char *path, Error *err)
{
    Arena arena = {0};
    /* dlopen() searches only for a name without a slash. */
    SharedLibrary *library =
        load(strchr(path, '/') ? path : arena_printf(&arena, "./%s", path), err);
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

const char *os_library_path(Arena *arena, SharedLibrary *library, const char *function)
{
    Dl_info info;
    return dladdr(dlsym(library, function), &info) ? arena_printf(arena, "%s", info.dli_fname)
                                                   : NULL;
}
