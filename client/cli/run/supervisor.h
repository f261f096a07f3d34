/* The process that runs a job: it carries facts to job.h, and its orders out. See also guard.h. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_H
#define CLIENT_CLI_RUN_SUPERVISOR_H

#include "client/cli/run/plan.h"

/* Returns the exit code once the job's processes are gone. */
int supervise(const struct plan *plan, int guard_fd);

#endif
