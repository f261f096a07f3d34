/* The time from a task's launch until it knows its part in the job, as core/arrival.h decides it. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_ARRIVING_H
#define CLIENT_CLI_RUN_SUPERVISOR_ARRIVING_H

#include <stdbool.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/supervisor/loop.h"

/* For a job of several tasks. Opens the watch, and waits for --start-timeout at most. Returns true if the
 * job's processes are to be started. Otherwise it sets this task's outcome. */
bool arriving_find_part(struct run_supervisor *self, struct job_outcome *outcome);

/* For a task that is about to exit with this code. If it has seen the job's end, the same command is a new
 * launch from now on. */
void arriving_leave(struct run_supervisor *self, int code);

#endif
