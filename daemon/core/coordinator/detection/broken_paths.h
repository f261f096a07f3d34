/* When to search for a broken path between a group's nodes, and what follows from one. Every node may still
 * reach the coordinator, so nothing else shows such a path. */
#ifndef DAEMON_CORE_COORDINATOR_DETECTION_BROKEN_PATHS_H
#define DAEMON_CORE_COORDINATOR_DETECTION_BROKEN_PATHS_H

#include "daemon/core/coordinator/model/group_state.h"

void broken_paths_tick(struct coordinator *coordinator, struct group_state *group, bool was_out_of_touch);

/* Returns whether the answer has ended a round, after which members may be accused. */
bool broken_paths_receive(struct coordinator *coordinator, struct group_state *group,
                          const struct group_node *node, const Rg__Probe *answer);

/* Call it when the fence is complete. Rebuilds that fail at once would use up their retries before a search
 * could end, so after the second failure in a row the next view waits for one. That takes three rounds at
 * most, and milliseconds if no path is broken. */
bool broken_paths_delay_the_decision(struct coordinator *coordinator, struct group_state *group);

void broken_paths_carry_over(const struct group_state *previous, struct group_state *group);

#endif
