#include "runtime/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The working folder is taken off Python's path, so that nothing in it is imported. */
static const char ask_python[] =
    "python3 -c \"import sys; sys.path.pop(0); import importlib.util as u, pathlib as p; "
    "print(max(p.Path(u.find_spec('onnxruntime').origin).parent.glob('capi/libonnxruntime.*')), "
    "end='')\" "
    "</dev/null 2>/dev/null";

static void *open_from_python(void)
{
    char path[4096] = "";
    FILE *answer = popen(ask_python, "r");
    if (!answer)
        return NULL;
    bool found = fgets(path, sizeof path, answer);
    return pclose(answer) == 0 && found ? dlopen(path, RTLD_NOW) : NULL;
}

static void *open_named(const char *option, const char *path, Error *err)
{
    Arena arena = {0};
    void *library = dlopen(strchr(path, '/') ? path : arena_printf(&arena, "./%s", path), RTLD_NOW);
    arena_free(&arena);
    if (!library)
        error_set(err, "%s: %s", option, dlerror());
    return library;
}

void *open_ops_library(const char *path, Error *err)
{
    if (path)
        return open_named("--ops-lib", path, err);
    void *library = dlopen("librewrite_ops.so", RTLD_NOW);
    if (!library)
        error_set(err, "%s; build it, or name it with --ops-lib", dlerror());
    return library;
}

void *open_ort_library(const char *path, Error *err)
{
    if (path)
        return open_named("--ort-lib", path, err);
    void *library = dlopen("libonnxruntime.so.1", RTLD_NOW);
    library = library ? library : dlopen("libonnxruntime.so", RTLD_NOW);
    library = library ? library : open_from_python();
    if (!library)
        error_set(err, "ONNX Runtime was not found; run 'pip install onnxruntime' for the python3 "
                       "on the PATH, "
                       "or name libonnxruntime.so with --ort-lib");
    return library;
}
