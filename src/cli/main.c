/* The command: a client of include/rewrite.h that owns its process. */
#include "cli/console.h"
#include "os/program.h"
#include "rewrite.h"

/* For the signal handler. */
static _Atomic(rewrite_job *) running_job;

static void abandon_running_job(void)
{
    rewrite_abandon(running_job);
}

int main(int argc, char **argv)
{
    os_prepare_process();
    rewrite_job *job = rewrite_job_new();
    Console console = {0};
    console_attach(&console, job);
    running_job = job;
    os_clean_up_at_end(abandon_running_job);

    rewrite_status status = rewrite_run(job, argc > 0 ? os_arguments(argv) : NULL);

    running_job = NULL;
    rewrite_job_free(job);
    return (int)status;
}
