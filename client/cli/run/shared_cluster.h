/* Whether a daemon that is already running can serve a job that spans hosts. */
#ifndef CLIENT_CLI_RUN_SHARED_CLUSTER_H
#define CLIENT_CLI_RUN_SHARED_CLUSTER_H

#include "client/cli/run/plan.h"

/* Returns an exit code, after complaining unless the cluster of the plan's socket has all the job's hosts. */
int shared_cluster_check(const struct plan *plan);

#endif
