/* A mark in the home folder that this machine hosts a job which may start with one node. A task that is
 * killed or cut off leaves it there. If the job is over by the time the machine comes back, nothing else
 * tells its command from a new launch, and it would do the job again alone. Without the folder of the secret
 * there is no mark. */
#ifndef CLIENT_CLI_RUN_MEETING_PRESENCE_H
#define CLIENT_CLI_RUN_MEETING_PRESENCE_H

#include <limits.h>
#include <stdbool.h>

#include "client/cli/run/meeting/attendance.h"

struct presence_mark {
    char path[PATH_MAX]; /* empty if there can be none */
};

/* The same for the same command on the same machine. */
struct presence_mark presence_mark_of(const struct attendance *attendance);

bool presence_is_marked(const struct presence_mark *mark);
void presence_set(const struct presence_mark *mark);
void presence_clear(const struct presence_mark *mark);

#endif
