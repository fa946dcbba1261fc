#include "os/windows/win32.h"

#include "base/text.h"

#include <errno.h>
#include <wchar.h>

static int errno_of(DWORD code)
{
    switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE: return ETXTBSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME:
    case ERROR_INVALID_PARAMETER: return EINVAL;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY: return ENOMEM;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA: return EPIPE;
    case ERROR_INSUFFICIENT_BUFFER:
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
    case ERROR_HANDLE_EOF: return ENODATA;
    case ERROR_FILE_TOO_LARGE: return EFBIG;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_DIRECTORY: return ENOTDIR;
    case ERROR_DIR_NOT_EMPTY: return ENOTEMPTY;
    case ERROR_NOT_SAME_DEVICE: return EXDEV;
    case ERROR_CANT_RESOLVE_FILENAME: return ELOOP;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    default: return EIO;
    }
}

bool succeeded(BOOL outcome)
{
    if (!outcome)
        errno = errno_of(GetLastError());
    return outcome;
}

const wchar_t *to_utf16(Arena *arena, const char *text)
{
    int size = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
    wchar_t *wide = NEW(arena, wchar_t, (size_t)size);
    MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, size);
    return wide;
}

const char *to_utf8(Arena *arena, const wchar_t *text)
{
    int size = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *narrow = NEW(arena, char, (size_t)size);
    WideCharToMultiByte(CP_UTF8, 0, text, -1, narrow, size, NULL, NULL);
    return narrow;
}

static bool starts_with(const wchar_t *text, const wchar_t *start)
{
    return wcsncmp(text, start, wcslen(start)) == 0;
}

bool is_device(const WidePath *path)
{
    return starts_with(path->text, L"\\\\.\\");
}

static bool refuse(int cause)
{
    errno = cause;
    return false;
}

bool widen_path(const char *path, WidePath *wide)
{
    /* A folder's limit leaves room for a short name in it. */
    enum { LONGEST_PLAIN_PATH = MAX_PATH - 13, LONGEST_PREFIX = 8, LONGEST_NAME = 255 };
    static const wchar_t long_prefix[] = L"\\\\?\\";
    WidePath full;
    if (!*path)
        return refuse(ENOENT);
    if (!succeeded(
            MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide->text, LONGEST_PATH)))
        return false;
    /* Windows would drop a dot or a space from the end of a name, and so mean another file. */
    const char *given = path_name(path);
    if (*given && strchr(". ", given[strlen(given) - 1]) && !equals(given, ".") &&
        !equals(given, ".."))
        return refuse(EINVAL);
    DWORD length = GetFullPathNameW(wide->text, LONGEST_PATH, full.text, NULL);
    if (!succeeded(length != 0))
        return false;
    if (length >= LONGEST_PATH - LONGEST_PREFIX)
        return refuse(ENAMETOOLONG);
    const wchar_t *name = wcsrchr(full.text, L'\\');
    if (name && wcslen(name + 1) > LONGEST_NAME)
        return refuse(ENAMETOOLONG);
    /* "a:b" would be a hidden stream of the file "a". */
    if (!is_device(&full) && name && wcspbrk(name, L":*?\"<>|"))
        return refuse(EINVAL);

    if (length <= LONGEST_PLAIN_PATH || is_device(&full) || starts_with(full.text, long_prefix))
        *wide = full;
    else if (starts_with(full.text, L"\\\\"))
        wcscat(wcscat(wcscpy(wide->text, long_prefix), L"UNC"), full.text + 1);
    else
        wcscat(wcscpy(wide->text, long_prefix), full.text);
    return true;
}

Descriptor open_shared(const char *path, DWORD access, DWORD disposition, DWORD flags)
{
    WidePath wide;
    if (!widen_path(path, &wide))
        return NO_DESCRIPTOR;
    HANDLE file =
        CreateFileW(wide.text, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                    disposition, flags | FILE_FLAG_BACKUP_SEMANTICS, NULL);
    return succeeded(file != INVALID_HANDLE_VALUE) ? DESCRIPTOR_OF(file) : NO_DESCRIPTOR;
}

const char *environment_variable(Arena *arena, const wchar_t *name)
{
    DWORD size = GetEnvironmentVariableW(name, NULL, 0);
    wchar_t *value = NEW(arena, wchar_t, size);
    return size && GetEnvironmentVariableW(name, value, size) ? to_utf8(arena, value) : NULL;
}

Strings folders_of_path(Arena *arena)
{
    wchar_t system[MAX_PATH] = L"";
    GetSystemDirectoryW(system, MAX_PATH);
    const char *own = path_real(arena, to_utf8(arena, system));
    const char *path = environment_variable(arena, L"PATH");
    Strings listed = split_words(arena, path ? path : "", ";\""), folders = {0};
    EACH (folder, listed) {
        const char *real = path_is_absolute(*folder) ? path_real(arena, *folder) : NULL;
        if (real && !(own && equals(real, own)))
            PUSH(arena, &folders, *folder);
    }
    return folders;
}
