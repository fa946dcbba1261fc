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
    /* Otherwise printf() would hand a console each byte of a character by itself. */
    setvbuf(stream, NULL, _IOFBF, LONGEST_PATH);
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
    /* This takes the working folder out of the search for what a DLL needs in turn. */
    SetDllDirectoryW(L"");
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

/* The process ends in exit() or in the handler. Whichever comes second waits here for good. */
static void begin_to_end(void)
{
    static SRWLOCK ending = SRWLOCK_INIT;
    AcquireSRWLockExclusive(&ending);
}

static void on_exit_call(void)
{
    begin_to_end();
    registered_clean_up();
}

static DWORD WINAPI run_clean_up(void *unused)
{
    (void)unused;
    registered_clean_up();
    return 0;
}

static void stop_owner(void)
{
    SuspendThread(owner);
    /* That only asks it to stop. This waits until it has. */
    GetThreadContext(owner, &(CONTEXT){.ContextFlags = CONTEXT_INTEGER});
}

/* For Ctrl+C, Ctrl+Break and a console that closes, each of which gets a new thread. The owner may
 * be stopped with a lock of the system's that removing a file needs, such as the heap's. So if the
 * clean-up stalls, the owner runs on for a moment. */
static BOOL WINAPI on_interrupt(DWORD event)
{
    enum { STALL_MILLISECONDS = 500 };
    (void)event;
    begin_to_end();
    end_uninterrupted_work();
    HANDLE cleaner = CreateThread(NULL, 0, run_clean_up, NULL, CREATE_SUSPENDED, NULL);
    stop_owner();
    ResumeThread(cleaner);
    while (WaitForSingleObject(cleaner, STALL_MILLISECONDS) == WAIT_TIMEOUT) {
        ResumeThread(owner);
        Sleep(1);
        stop_owner();
    }
    if (shells_code_page)
        SetConsoleOutputCP(shells_code_page);
    return TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
}

void os_clean_up_at_end(void (*clean_up)(void))
{
    registered_clean_up = clean_up;
    owner = OpenThread(THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT, FALSE, GetCurrentThreadId());
    atexit(on_exit_call);
    SetConsoleCtrlHandler(on_interrupt, TRUE);
}
