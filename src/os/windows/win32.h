/* What the files of this folder share: names in UTF-16, and error codes. */
#pragma once

#include "os/file.h"
#include "os/path.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Only the lower 32 bits of a handle count, and INVALID_HANDLE_VALUE is NO_DESCRIPTOR. */
#define HANDLE_OF(descriptor) LongToHandle(descriptor)
#define DESCRIPTOR_OF(handle) ((Descriptor)HandleToLong(handle))

/* Passes a call's outcome on. After a failure, errno has the cause. */
bool succeeded(BOOL outcome);

const wchar_t *to_utf16(Arena *arena, const char *text);
const char *to_utf8(Arena *arena, const wchar_t *text);

typedef struct WidePath {
    wchar_t text[LONGEST_PATH];
} WidePath;

/* An absolute path, with the prefix that lifts the limit of 260 characters if it needs that. It
 * allocates nothing. False, with errno set, if no file can have this name. */
bool widen_path(const char *path, WidePath *wide);
/* As NUL, CON or a named pipe. */
bool is_device(const WidePath *path);

/* Others may read, write, rename and delete it meanwhile, as on POSIX. It may be a folder. */
Descriptor open_shared(const char *path, DWORD access, DWORD disposition, DWORD flags);

/* NULL if it is not set. */
const char *environment_variable(Arena *arena, const wchar_t *name);
/* The PATH, less its relative folders and Windows' own, which has an old onnxruntime.dll. */
Strings folders_of_path(Arena *arena);

/* Makes every later os_run_uninterrupted() wait for good, once those that have begun are done. */
void end_uninterrupted_work(void);
