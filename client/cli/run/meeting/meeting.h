/* The tasks of a job find each other through one address, before any of them starts a daemon. The job does
 * not need that address afterwards.
 *
 * A task on the address's machine listens there, as the host. The others are its guests, and dial until it
 * answers. Each end shows by TLS that it has the user's secret. When enough have come, the host calls the
 * roll and sends each the same lineup. Until then any task may die and come again.
 *
 * A child process, the keeper, then lasts as long as the task, so that no later task starts the job a second
 * time. The host's keeper goes on listening, and turns them away. Those of the voters are witnesses, in case
 * the host's machine is lost and comes back. */
#ifndef CLIENT_CLI_RUN_MEETING_MEETING_H
#define CLIENT_CLI_RUN_MEETING_MEETING_H

#include <sys/types.h>

#include "client/cli/arguments.h"
#include "client/cli/run/config/run_config.h"

/* Gives the config its task map, sizes, name and ports. *keeper is 0 if there is none. Returns an exit code,
 * after printing an error. */
int meeting_attend(const struct cli_arguments *arguments, struct run_config *config, pid_t *keeper);

/* Does nothing for 0. */
void meeting_end_keeper(pid_t keeper);

#endif
