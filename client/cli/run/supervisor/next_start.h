/* The time between two starts of a job: the wait for the verdict of core/restart.h, and what follows from it.
 */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_NEXT_START_H
#define CLIENT_CLI_RUN_SUPERVISOR_NEXT_START_H

#include <stdbool.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/supervisor/loop.h"

/* For when a start has ended with this outcome. Returns true once the next start's founders are to be
 * started. Otherwise the outcome has become this task's last. */
bool next_start_await(struct run_supervisor *self, struct job_outcome *outcome);

#endif
