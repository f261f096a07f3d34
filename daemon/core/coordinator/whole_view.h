/* Sends a group's view to a node that has no earlier one to apply a difference to. */
#ifndef DAEMON_CORE_COORDINATOR_WHOLE_VIEW_H
#define DAEMON_CORE_COORDINATOR_WHOLE_VIEW_H

#include "daemon/core/coordinator/model/group_state.h"

/* In a large group it goes as a compact view, unless the node's daemon is too old for that. */
void whole_view_send(struct coordinator *coordinator, struct group_state *group,
                     const struct group_node *node);

#endif
