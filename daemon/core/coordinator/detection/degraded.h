/* Whether a degraded node costs its group more than it gives. It gives its share of the members. It is taken
 * to cost all the time by which the group's latest steps fell behind its fast ones. */
#ifndef DAEMON_CORE_COORDINATOR_DETECTION_DEGRADED_H
#define DAEMON_CORE_COORDINATOR_DETECTION_DEGRADED_H

#include "daemon/core/coordinator/model/group_state.h"

void degraded_note_release(const struct coordinator *coordinator, struct group_state *group);

/* Accuses the members of the degraded nodes, if the group would be faster without them. */
void degraded_tick(const struct coordinator *coordinator, struct group_state *group);

#endif
