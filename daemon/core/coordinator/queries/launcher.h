/* What 'regroup run' asks of the coordinator: to pass a task's note on to the job's other tasks, and to fail
 * a group that cannot get anywhere. Both are harmless to repeat, and the launcher does so until it sees their
 * effect among the events. */
#ifndef DAEMON_CORE_COORDINATOR_QUERIES_LAUNCHER_H
#define DAEMON_CORE_COORDINATOR_QUERIES_LAUNCHER_H

#include "daemon/core/coordinator/model/context.h"

void launcher_receive_note(struct coordinator *coordinator, const char *node,
                           const Rg__ForwardedQuery *asked);
void launcher_receive_failure(struct coordinator *coordinator, const char *node,
                              const Rg__ForwardedQuery *asked);

/* A drain or a failed GPU keeps this founder out. Its launcher would only see it exit, and start it again. */
void launcher_note_refused_founder(struct coordinator *coordinator, const Rg__ForwardedJoin *founder,
                                   const char *why);

#endif
