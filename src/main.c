#include "base/json.h"
#include "cli/commands.h"
#include "cli/console.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static void prepare_process(void)
{
    /* A model file must never get the number of a closed standard stream. These stand-ins are
     * read-only, so that writing to such a stream still fails. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
    /* A failed write is reported, and cleaned up after, like any other trouble. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* A model may have a data file for each tensor, and all stay open. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

int main(int argc, char **argv)
{
    prepare_process();
    json_set_up();
    Error err;
    Status status = run_command(argc, argv, &err);
    if (status == TROUBLE)
        print_problem("error", err.message);
    return (int)status;
}
