/* Planned removals in stages, for a group with buddies. A member that has the last copy of some rank's state
 * stays until a sync has given that state to others, and goes with a later view. */
#ifndef DAEMON_CORE_COORDINATOR_PLANNER_STAGING_H
#define DAEMON_CORE_COORDINATOR_PLANNER_STAGING_H

#include "daemon/core/coordinator/planner/next_membership.h"

/* For a membership that has its fates and no placements yet: lets those of the removed stay that it cannot do
 * without, and counts them. Those of lower ranks go first. */
void staging_postpone_removals(struct next_membership *membership);

#endif
