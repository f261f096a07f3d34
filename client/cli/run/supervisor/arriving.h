/* The time from a task's launch until it knows its part in the job, as core/arrival.h decides it. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_ARRIVING_H
#define CLIENT_CLI_RUN_SUPERVISOR_ARRIVING_H

#include <stdbool.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/supervisor/loop.h"

/* For a job of several tasks. Opens the watch, and waits for --start-timeout at most. Returns true if the
 * job's processes are to be started. Otherwise it sets this task's outcome. */
bool arriving_find_part(struct run_supervisor *self, struct job_outcome *outcome);

#endif
