#include "os/program.h"

#include "os/windows/win32.h"

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <stdlib.h>

static UINT shells_code_page;

/* The code page belongs to the console, which outlives us. */
static void restore_code_page(void)
{
    fflush(NULL);
    SetConsoleOutputCP(shells_code_page);
}

static void prepare_stream(FILE *stream, DWORD number)
{
    _setmode(_fileno(stream), _O_BINARY);
    DWORD mode;
    if (!GetConsoleMode(GetStdHandle(number), &mode))
        return;
    SetConsoleMode(GetStdHandle(number), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    if (shells_code_page)
        return;
    shells_code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
    atexit(restore_code_page);
}

void os_prepare_process(void)
{
    /* A dialog about a missing DLL or a failed assertion would hold up a script. */
    SetErrorMode(SEM_FAILCRITICALERRORS);
    _set_error_mode(_OUT_TO_STDERR);
    prepare_stream(stdout, STD_OUTPUT_HANDLE);
    prepare_stream(stderr, STD_ERROR_HANDLE);
}

const char *const *os_arguments(char **argv)
{
    static Arena arena; /* they last as long as the process */
    (void)argv;
    int count;
    wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
    if (!wide)
        out_of_memory();
    const char **arguments = NEW(&arena, const char *, (size_t)count + 1);
    for (int i = 0; i < count; i++)
        arguments[i] = to_utf8(&arena, wide[i]);
    LocalFree(wide);
    return arguments + 1;
}

/* A handler has no other way to find these. */
static void (*registered_clean_up)(void);
static HANDLE owner;

/* Removing a file allocates, so the owner must not be stopped while it has the heap. */
static void stop_owner(void)
{
    HeapLock(GetProcessHeap());
    SuspendThread(owner);
    /* That only asks it to stop. This waits until it has. */
    GetThreadContext(owner, &(CONTEXT){.ContextFlags = CONTEXT_INTEGER});
    HeapUnlock(GetProcessHeap());
}

/* For Ctrl+C, Ctrl+Break and a console that closes. Each gets a new thread, so a second one waits
 * behind the first. */
static BOOL WINAPI on_interrupt(DWORD event)
{
    (void)event;
    end_uninterrupted_work();
    stop_owner();
    registered_clean_up();
    if (shells_code_page)
        SetConsoleOutputCP(shells_code_page);
    return TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
}

void os_clean_up_at_end(void (*clean_up)(void))
{
    registered_clean_up = clean_up;
    owner = OpenThread(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT, FALSE, GetCurrentThreadId());
    atexit(clean_up);
    SetConsoleCtrlHandler(on_interrupt, TRUE);
}
