#include "os/file.h"

#include "os/windows/win32.h"

#define XXH_INLINE_ALL
#include <errno.h>
#include <xxhash.h>

/* mingw 10 lacks it. */
#ifndef FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS
#define FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS 0x00400000
#endif

/* A network share may refuse a larger transfer. */
enum { LARGEST_TRANSFER = 32 << 20 };

/* Virus scanners and indexers open a new file for a moment. */
enum { ATTEMPTS = 60, PAUSE_MILLISECONDS = 50 };

static const FileStatus DEVICE = {.kind = SPECIAL_FILE};

static uint64_t joined(DWORD high, DWORD low)
{
    return (uint64_t)high << 32 | low;
}

/* A file that OneDrive keeps in the cloud is a reparse point too, but no link. */
static bool is_link(HANDLE file)
{
    FILE_ATTRIBUTE_TAG_INFO info;
    return GetFileInformationByHandleEx(file, FileAttributeTagInfo, &info, sizeof info) &&
           (info.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) &&
           IsReparseTagNameSurrogate(info.ReparseTag);
}

/* ReFS needs 128 bits to tell its files apart. Some network and virtual drives give every file the
 * same number; they have no hard links either, so there its name identifies a file. */
static uint64_t number_of(HANDLE file, uint64_t index)
{
    FILE_ID_INFO id;
    WidePath name;
    if (index == 0 || index == UINT64_MAX) {
        DWORD length = GetFinalPathNameByHandleW(file, name.text, LONGEST_PATH, VOLUME_NAME_NT);
        if (length && length < LONGEST_PATH)
            return XXH64(name.text, length * sizeof(wchar_t), 0);
    }
    return GetFileInformationByHandleEx(file, FileIdInfo, &id, sizeof id)
               ? XXH64(&id.FileId, sizeof id.FileId, 0)
               : index;
}

bool os_status_of_open(Descriptor file, FileStatus *status)
{
    enum { TICKS_PER_SECOND = 10000000, NANOSECONDS_PER_TICK = 100 };
    *status = DEVICE;
    DWORD type = GetFileType(HANDLE_OF(file));
    if (type == FILE_TYPE_CHAR || type == FILE_TYPE_PIPE)
        return true;
    BY_HANDLE_FILE_INFORMATION info;
    if (!succeeded(GetFileInformationByHandle(HANDLE_OF(file), &info)))
        return false;
    uint64_t ticks =
        joined(info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime);
    *status = (FileStatus){
        .kind = info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FOLDER : REGULAR_FILE,
        .size = joined(info.nFileSizeHigh, info.nFileSizeLow),
        .device = info.dwVolumeSerialNumber,
        .number = number_of(HANDLE_OF(file), joined(info.nFileIndexHigh, info.nFileIndexLow)),
        .modified_seconds = (int64_t)(ticks / TICKS_PER_SECOND),
        .modified_nanoseconds = (int64_t)(ticks % TICKS_PER_SECOND * NANOSECONDS_PER_TICK),
        .permissions = OWNER_BITS | GROUP_BITS | OTHER_BITS,
        .is_in_cloud = info.dwFileAttributes &
                       (FILE_ATTRIBUTE_OFFLINE | FILE_ATTRIBUTE_RECALL_ON_DATA_ACCESS)};
    return true;
}

static bool find_status(const char *path, bool follows_links, FileStatus *status)
{
    WidePath wide;
    if (!widen_path(path, &wide))
        return false;
    /* Opening a named pipe would use up a connection to it. */
    *status = DEVICE;
    if (is_device(&wide))
        return true;
    Descriptor file =
        open_shared(path, 0, OPEN_EXISTING, follows_links ? 0 : FILE_FLAG_OPEN_REPARSE_POINT);
    if (file == NO_DESCRIPTOR)
        return false;
    bool is_known = os_status_of_open(file, status);
    if (!follows_links && is_link(HANDLE_OF(file)))
        status->kind = SPECIAL_FILE;
    return os_close(file) && is_known;
}

bool os_status(const char *path, FileStatus *status)
{
    return find_status(path, true, status);
}

bool os_status_of_entry(const char *path, FileStatus *status)
{
    return find_status(path, false, status);
}

Descriptor os_open_to_read(const char *path)
{
    return open_shared(path, GENERIC_READ, OPEN_EXISTING, 0);
}

Descriptor os_create(const char *path, Permissions permissions)
{
    (void)permissions;
    Descriptor file = open_shared(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW, 0);
    /* A folder of that name gives "access denied". */
    int cause = errno;
    if (file == NO_DESCRIPTOR)
        errno = os_entry_exists(path) ? EEXIST : cause;
    return file;
}

static bool check_is_no_folder(const char *path)
{
    FileStatus status;
    bool is_folder = os_status(path, &status) && status.kind == FOLDER;
    errno = EISDIR;
    return !is_folder;
}

Descriptor os_open_to_overwrite(const char *path)
{
    return check_is_no_folder(path) ? open_shared(path, GENERIC_WRITE, CREATE_ALWAYS, 0)
                                    : NO_DESCRIPTOR;
}

FILE *os_open_stream(const char *path)
{
    WidePath wide;
    /* N: child processes do not inherit it. */
    return check_is_no_folder(path) && widen_path(path, &wide) ? _wfopen(wide.text, L"rbN") : NULL;
}

bool os_close(Descriptor file)
{
    return succeeded(CloseHandle(HANDLE_OF(file)));
}

typedef enum Transfer { READ_AT, WRITE_AT, WRITE_ON } Transfer;

static bool transfer(Transfer kind, Descriptor file, char *bytes, size_t size, uint64_t offset)
{
    for (DWORD moved = 0; size > 0; bytes += moved, size -= moved, offset += moved) {
        OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
        DWORD wanted = (DWORD)MIN(size, LARGEST_TRANSFER);
        if (!succeeded(kind == READ_AT ? ReadFile(HANDLE_OF(file), bytes, wanted, &moved, &place)
                                       : WriteFile(HANDLE_OF(file), bytes, wanted, &moved,
                                                   kind == WRITE_AT ? &place : NULL)))
            return false;
        if (!moved) {
            errno = ENODATA;
            return false;
        }
    }
    return true;
}

bool os_read(Descriptor file, void *bytes, size_t size, uint64_t offset)
{
    return transfer(READ_AT, file, bytes, size, offset);
}

bool os_write(Descriptor file, const void *bytes, size_t size, uint64_t offset)
{
    return transfer(WRITE_AT, file, (char *)bytes, size, offset);
}

bool os_append(Descriptor file, const void *bytes, size_t size)
{
    return transfer(WRITE_ON, file, (char *)bytes, size, 0);
}

bool os_copy(Descriptor from, uint64_t from_offset, Descriptor to, uint64_t to_offset, size_t size)
{
    (void)from, (void)from_offset, (void)to, (void)to_offset, (void)size;
    return false;
}

bool os_reserve(Descriptor file, uint64_t size)
{
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)size};
    return succeeded(
        SetFileInformationByHandle(HANDLE_OF(file), FileEndOfFileInfo, &end, sizeof end));
}

bool os_flush(Descriptor file)
{
    return succeeded(FlushFileBuffers(HANDLE_OF(file)));
}

bool os_flush_path(const char *path)
{
    Descriptor file = open_shared(path, GENERIC_WRITE, OPEN_EXISTING, 0);
    if (file == NO_DESCRIPTOR)
        return false;
    bool is_flushed = os_flush(file);
    return os_close(file) && is_flushed;
}

bool os_set_group(Descriptor file, uint64_t group)
{
    (void)file, (void)group;
    return true;
}

bool os_set_permissions(Descriptor file, Permissions permissions)
{
    (void)file, (void)permissions;
    return true;
}

/* After a failure that another program's handle may have caused, waits and says to try again. */
static bool waits_to_retry(int *attempts)
{
    if ((errno != ETXTBSY && errno != EACCES) || ++*attempts == ATTEMPTS)
        return false;
    Sleep(PAUSE_MILLISECONDS);
    return true;
}

bool os_may_replace(const char *path)
{
    WidePath wide;
    if (!os_entry_exists(path))
        return true;
    /* Asking to write also finds a file that is mapped and no longer open. */
    for (int attempts = 0; widen_path(path, &wide);) {
        HANDLE file = CreateFileW(wide.text, DELETE | GENERIC_WRITE, 0, NULL, OPEN_EXISTING,
                                  FILE_FLAG_OPEN_REPARSE_POINT, NULL);
        if (succeeded(file != INVALID_HANDLE_VALUE))
            return succeeded(CloseHandle(file));
        if (!waits_to_retry(&attempts))
            break;
    }
    return false;
}

bool os_rename(const char *from, const char *to)
{
    WidePath old_name, new_name;
    if (!widen_path(from, &old_name) || !widen_path(to, &new_name))
        return false;
    for (int attempts = 0; !succeeded(MoveFileExW(
             old_name.text, new_name.text, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH));)
        if (!waits_to_retry(&attempts))
            return false;
    return true;
}

/* A read-only file could not lose either name again. */
bool os_link(const char *original, const char *path)
{
    WidePath old_name, new_name;
    if (!widen_path(original, &old_name) || !widen_path(path, &new_name))
        return false;
    errno = EPERM;
    return !(GetFileAttributesW(old_name.text) & FILE_ATTRIBUTE_READONLY) &&
           succeeded(CreateHardLinkW(new_name.text, old_name.text, NULL));
}

bool os_remove(const char *path)
{
    WidePath wide;
    if (!widen_path(path, &wide))
        return false;
    for (int attempts = 0; !succeeded(DeleteFileW(wide.text));)
        if (errno != ETXTBSY || !waits_to_retry(&attempts))
            return false;
    return true;
}
