#include "os/process.h"

#include "os/windows/win32.h"

#include <io.h>
#include <string.h>

long os_process_id(void)
{
    return (long)GetCurrentProcessId();
}

const char *os_temporary_folder(Arena *arena)
{
    const char *folder = environment_variable(arena, L"TMPDIR");
    if (folder)
        return folder;
    wchar_t usual[MAX_PATH + 1] = L".";
    GetTempPathW(COUNT(usual), usual);
    return to_utf8(arena, usual);
}

bool os_is_terminal(FILE *stream)
{
    DWORD mode;
    return GetConsoleMode(HANDLE_OF((Descriptor)_get_osfhandle(_fileno(stream))), &mode) &&
           (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

double os_seconds(void)
{
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

/* Its standard input and its stderr lead nowhere. */
static bool start(Arena *arena, const char *program, const char *arguments, HANDLE output)
{
    HANDLE nowhere = HANDLE_OF(open_shared("NUL", GENERIC_READ | GENERIC_WRITE, OPEN_EXISTING, 0));
    SetHandleInformation(nowhere, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    SetHandleInformation(output, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT);
    STARTUPINFOW streams = {.cb = sizeof streams,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = nowhere,
                            .hStdOutput = output,
                            .hStdError = nowhere};
    const wchar_t *line = to_utf16(arena, arena_printf(arena, "\"%s\" %s", program, arguments));
    PROCESS_INFORMATION child;
    bool is_started = CreateProcessW(to_utf16(arena, program), (wchar_t *)line, NULL, NULL, TRUE, 0,
                                     NULL, NULL, &streams, &child);
    CloseHandle(nowhere);
    if (is_started) {
        CloseHandle(child.hThread);
        CloseHandle(child.hProcess);
    }
    return is_started;
}

static const char *ask(Arena *arena, const char *python, const char *program)
{
    HANDLE answer, output;
    if (!os_entry_exists(python) || !CreatePipe(&answer, &output, NULL, 0))
        return NULL;
    bool is_running =
        start(arena, python, arena_printf(arena, "-X utf8 -c \"%s\"", program), output);
    CloseHandle(output);
    char *line = NEW(arena, char, LONGEST_PATH);
    for (DWORD size = 0, moved = 0; is_running; size += moved)
        is_running = ReadFile(answer, line + size, LONGEST_PATH - 1 - size, &moved, NULL) && moved;
    CloseHandle(answer);
    line[strcspn(line, "\r\n")] = '\0';
    return *line ? line : NULL;
}

/* Windows' own search would begin in the working folder. The first python.exe is often a stub that
 * only points to the Store. */
const char *os_ask_python(Arena *arena, const char *program)
{
    Strings folders = folders_of_path(arena);
    const char *line = NULL;
    for (size_t i = 0; !line && i < folders.count; i++)
        line = ask(arena, path_join(arena, folders.at[i], "python.exe"), program);
    return line;
}
