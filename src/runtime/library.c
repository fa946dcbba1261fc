#include "runtime/library.h"

#include "os/process.h"

/* The working folder is taken off Python's path, so that nothing in it is imported. */
static const char print_ort_path[] =
    "import sys; sys.path.pop(0); import importlib.util as u, pathlib as p; "
    "print(max(p.Path(u.find_spec('onnxruntime').origin).parent.glob('capi/*onnxruntime.*')))";

static SharedLibrary *open_from_python(Error *err)
{
    Arena arena = {0};
    const char *path = os_ask_python(&arena, print_ort_path);
    SharedLibrary *library = path ? os_open_library(path, err) : NULL;
    arena_free(&arena);
    return library;
}

static SharedLibrary *open_named(const char *option, const char *path, Error *err)
{
    SharedLibrary *library = os_open_library(path, err);
    if (!library)
        error_prefix(err, "%s", option);
    return library;
}

SharedLibrary *open_ops_library(const char *path, Error *err)
{
    if (path)
        return open_named("--ops-lib", path, err);
    Error cause;
    SharedLibrary *library = os_find_library("rewrite_ops", NULL, &cause);
    if (!library)
        error_set(err, "%s; build it, or name it with --ops-lib", cause.message);
    return library;
}

SharedLibrary *open_ort_library(const char *path, Error *err)
{
    if (path)
        return open_named("--ort-lib", path, err);
    SharedLibrary *library = os_find_library("onnxruntime", "1", err);
    if (!library)
        library = open_from_python(err);
    if (!library)
        error_set(err, "ONNX Runtime was not found; run 'pip install onnxruntime' for the Python "
                       "on the PATH, or name its shared library with --ort-lib");
    return library;
}
