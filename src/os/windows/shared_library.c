#include "os/shared_library.h"

#include "os/windows/win32.h"

#include <string.h>

static void describe_failure(Error *err, const char *subject)
{
    DWORD code = GetLastError();
    wchar_t cause[256] = L"";
    FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL, code, 0, cause,
                   COUNT(cause), NULL);
    Arena arena = {0};
    const char *text = code == ERROR_BAD_EXE_FORMAT  ? "is no DLL for this processor"
                       : code == ERROR_MOD_NOT_FOUND ? "it is missing, or a DLL that it needs is"
                                                     : to_utf8(&arena, cause);
    error_set(err, "%s: %.*s", subject, (int)strcspn(text, ".\r\n"), text);
    arena_free(&arena);
}

static const char *path_of_module(Arena *arena, HMODULE module)
{
    WidePath path;
    return GetModuleFileNameW(module, path.text, LONGEST_PATH) ? to_utf8(arena, path.text) : NULL;
}

/* Of the command, or of librewrite.dll in another program. */
static const char *own_folder(Arena *arena)
{
    static const wchar_t in_this_module;
    HMODULE module = NULL;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                           GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                       &in_this_module, &module);
    return path_folder(arena, path_of_module(arena, module));
}

/* Libraries that mingw builds have a prefix, and Microsoft's compiler's have none. */
static const char *find_file(Arena *arena, const char *name)
{
    Strings folders = {0}, others = folders_of_path(arena);
    PUSH(arena, &folders, own_folder(arena));
    PUSH(arena, &folders, path_join(arena, folders.at[0], "kernels")); /* of a build */
    EACH (folder, others)
        PUSH(arena, &folders, *folder);
    for (size_t i = 0; i < 2 * folders.count; i++) {
        const char *file = arena_printf(arena, "%s%s" LIBRARY_SUFFIX, i % 2 ? "" : "lib", name);
        const char *path = path_join(arena, folders.at[i / 2], file);
        if (os_entry_exists(path))
            return path;
    }
    return NULL;
}

SharedLibrary *os_find_library(const char *name, const char *version, Error *err)
{
    (void)version;
    Arena arena = {0};
    const char *path = find_file(&arena, name);
    SharedLibrary *library = path ? os_open_library(path, err) : NULL;
    if (!path)
        error_set(err, "lib%s" LIBRARY_SUFFIX " is not beside this program or on the PATH", name);
    arena_free(&arena);
    return library;
}

SharedLibrary *os_open_library(const char *path, Error *err)
{
    Arena arena = {0};
    /* What it needs in turn is first looked for beside it. */
    HMODULE module =
        LoadLibraryExW(path_for_system(&arena, path), NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    if (!module)
        describe_failure(err, path);
    arena_free(&arena);
    return (SharedLibrary *)module;
}

AnyFunction os_library_function(SharedLibrary *library, const char *name, Error *err)
{
    FARPROC function = GetProcAddress((HMODULE)library, name);
    if (!function)
        describe_failure(err, name);
    return (AnyFunction)function;
}

const char *os_library_path(Arena *arena, SharedLibrary *library, const char *function)
{
    HMODULE module = (HMODULE)library;
    return GetProcAddress(module, function) ? path_of_module(arena, module) : NULL;
}
