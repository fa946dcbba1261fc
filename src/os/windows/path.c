#include "os/path.h"

#include "os/path_rules.h"
#include "os/windows/win32.h"

#include <ctype.h>
#include <string.h>
#include <winioctl.h>

const char PATH_SEPARATORS[] = "/\\";
const bool USUALLY_IGNORES_CASE = true;

/* Past one name, and the separator after it. */
static size_t skip_name(const char *path, size_t at)
{
    at += strcspn(path + at, PATH_SEPARATORS);
    return at + (path[at] != '\0');
}

size_t root_length(const char *path)
{
    if (isalpha((unsigned char)path[0]) && path[1] == ':')
        return 2 + (strspn(path + 2, PATH_SEPARATORS) > 0);
    size_t separators = strspn(path, PATH_SEPARATORS);
    if (separators != 2)
        return separators > 0;
    /* A server and a share are two names. So are "?" and "C:" in the long form, and "?" and "UNC",
     * which a server and a share follow. */
    size_t length = skip_name(path, skip_name(path, separators));
    bool is_long_share = length == strlen("//?/UNC/") && path[2] == '?' &&
                         _strnicmp(path + strlen("//?/"), "UNC", strlen("UNC")) == 0;
    return is_long_share ? skip_name(path, skip_name(path, length)) : length;
}

/* REPARSE_DATA_BUFFER for a symbolic link, which only the headers for drivers declare. */
typedef struct LinkData {
    ULONG tag;
    USHORT size, reserved;
    USHORT target_offset, target_size, shown_offset, shown_size; /* in bytes of `names` */
    ULONG flags;
    wchar_t names[MAXIMUM_REPARSE_DATA_BUFFER_SIZE / sizeof(wchar_t)];
} LinkData;

const char *read_link(Arena *arena, const char *path)
{
    FileStatus status;
    if (!os_status_of_entry(path, &status) || status.kind != SPECIAL_FILE)
        return NULL;
    Descriptor link = open_shared(path, 0, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
    if (link == NO_DESCRIPTOR)
        return NULL;
    LinkData data;
    bool is_read = DeviceIoControl(HANDLE_OF(link), FSCTL_GET_REPARSE_POINT, NULL, 0, &data,
                                   MAXIMUM_REPARSE_DATA_BUFFER_SIZE, &(DWORD){0}, NULL);
    os_close(link);
    if (!is_read || data.tag != IO_REPARSE_TAG_SYMLINK)
        return NULL;
    wchar_t *target = data.names + data.target_offset / sizeof(wchar_t);
    target[data.target_size / sizeof(wchar_t)] = L'\0';
    /* The kernel's \??\ is our \\?\. */
    if (target[0] == L'\\' && target[1] == L'?')
        target[1] = L'\\';
    return to_utf8(arena, target);
}

const char *path_real(Arena *arena, const char *path)
{
    Descriptor file = open_shared(path, 0, OPEN_EXISTING, 0);
    if (file == NO_DESCRIPTOR)
        return NULL;
    WidePath real;
    DWORD length = GetFinalPathNameByHandleW(HANDLE_OF(file), real.text, LONGEST_PATH, 0);
    os_close(file);
    /* The drivers of some RAM disks cannot answer, and have no links either. */
    if ((!length || length >= LONGEST_PATH) && !widen_path(path, &real))
        return NULL;
    const char *text = path_with_slashes(arena, to_utf8(arena, real.text));
    if (strncmp(text, "//?/UNC/", strlen("//?/UNC/")) == 0)
        return arena_printf(arena, "/%s", text + strlen("//?/UNC"));
    return strncmp(text, "//?/", strlen("//?/")) == 0 ? text + strlen("//?/") : text;
}

const void *path_for_system(Arena *arena, const char *path)
{
    WidePath *wide = NEW(arena, WidePath, 1);
    return widen_path(path, wide) ? wide->text : to_utf16(arena, path);
}
