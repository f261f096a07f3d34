/* The variables that tell a member about its job and its place in it. */
#ifndef CLIENT_CLI_RUN_PROCESS_MEMBER_ENVIRONMENT_H
#define CLIENT_CLI_RUN_PROCESS_MEMBER_ENVIRONMENT_H

#include <stdbool.h>

#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_process.h"

/* Sets them in the supervisor's own environment, which the next child inherits. False with errno set. */
bool member_environment_export(const struct run_job *job, const struct job_process *process);

/* Likewise, but only those that are the same for all of the task's processes. */
bool member_environment_export_shared(const struct run_job *job);

#endif
