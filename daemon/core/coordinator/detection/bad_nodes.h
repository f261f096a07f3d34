/* Excluding whole nodes for their links. Their members are healthy, so that is done only where it helps. Each
 * is_going is by the index of a node in the group. */
#ifndef DAEMON_CORE_COORDINATOR_DETECTION_BAD_NODES_H
#define DAEMON_CORE_COORDINATOR_DETECTION_BAD_NODES_H

#include "daemon/core/coordinator/model/group_state.h"

enum outlook {
    OUTLOOK_FAILS,
    OUTLOOK_AWAITS_NEWCOMERS,
    OUTLOOK_GOES_ON,
};

/* What would become of the group without these nodes. */
enum outlook bad_nodes_outlook(const struct group_state *group, const bool *is_going);

/* A member that is accused already keeps that rule. */
void bad_nodes_accuse(struct group_state *group, const struct group_node *node, Rg__Rule rule,
                      const char *evidence);

/* Whether that has been done to the node in this view. */
bool bad_nodes_is_accused(const struct group_state *group, const char *node);

#endif
