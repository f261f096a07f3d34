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

#endif
