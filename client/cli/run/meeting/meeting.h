/* The tasks of a job find each other through one address, before any of them starts a daemon. The job does
 * not need that address afterwards.
 *
 * A task on the address's machine listens there, as the host. The others are its guests, and dial until it
 * answers. Each end shows by TLS that it has the user's secret. When enough have come, the host calls the
 * roll and sends each the same lineup. Until then any task may die and come again.
 *
 * A child process, the keeper, then lasts as long as the task, so that no later task starts the job a second
 * time. The host's keeper goes on listening. It gives the lineup to a task that the job has lost, and turns
 * the rest away. The guests' keepers are witnesses: they show the host which tasks are alive, and give it the
 * lineup if its own machine is lost and comes back. */
#ifndef CLIENT_CLI_RUN_MEETING_MEETING_H
#define CLIENT_CLI_RUN_MEETING_MEETING_H

#include <stdbool.h>
#include <sys/types.h>

#include "client/cli/arguments.h"
#include "client/cli/run/config/run_config.h"

/* What a meeting leaves for as long as the task runs. Zero it if there is no meeting. */
struct meeting_remains {
    pid_t keeper; /* 0 if there is none */
};

/* Gives the config its task map, sizes, name and ports. Returns false if this task has no part in a job,
 * after printing why and setting the exit code. */
bool meeting_attend(const struct cli_arguments *arguments, struct run_config *config,
                    struct meeting_remains *remains, int *code);

void meeting_leave(const struct meeting_remains *remains);

#endif
