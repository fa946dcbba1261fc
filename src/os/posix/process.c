#include "os/process.h"

#include "os/path.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* e: other children do not inherit the pipe. macOS lacks that. */
#ifdef __APPLE__
#define PIPE_MODE "r"
#else
#define PIPE_MODE "re"
#endif

long os_process_id(void)
{
    return getpid();
}

const char *os_temporary_folder(Arena *arena)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? arena_printf(arena, "%s", folder) : P_tmpdir;
}

bool os_is_terminal(FILE *stream)
{
    return isatty(fileno(stream));
}

double os_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

const char *os_ask_python(Arena *arena, const char *program)
{
    FILE *answer =
        popen(arena_printf(arena, "python3 -c \"%s\" </dev/null 2>/dev/null", program), PIPE_MODE);
    if (!answer)
        return NULL;
    char *line = fgets(NEW(arena, char, LONGEST_PATH), LONGEST_PATH, answer);
    /* The exit status says nothing if the host program reaps its children itself. */
    pclose(answer);
    if (line)
        line[strcspn(line, "\n")] = '\0';
    return line;
}
