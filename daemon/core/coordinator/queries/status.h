/* Answers 'regroup status' with the groups, both the running and the forming. */
#ifndef DAEMON_CORE_COORDINATOR_QUERIES_STATUS_H
#define DAEMON_CORE_COORDINATOR_QUERIES_STATUS_H

#include "daemon/core/coordinator/model/group_state.h"

void group_status_answer(struct coordinator *coordinator, const char *node, const Rg__ForwardedQuery *asked);

/* The one word that the user sees for the group's phase, its build and its waits. */
Rg__GroupStatus__State group_status_state(const struct group_state *group);

#endif
