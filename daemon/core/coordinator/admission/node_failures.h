/* Decides which exclusions count against a node, and stores those. state/quarantines.h draws the conclusion.
 *
 * Only the loss of a node and the fault of a GPU count. Any program can die or hang, and which end of a bad
 * path is excluded says little about which is at fault. A failure that other nodes have at the same time is
 * taken for the network's or the power's. In doubt nothing counts, so a new coordinator starts afresh. */
#ifndef DAEMON_CORE_COORDINATOR_ADMISSION_NODE_FAILURES_H
#define DAEMON_CORE_COORDINATOR_ADMISSION_NODE_FAILURES_H

#include "daemon/core/coordinator/model/context.h"

/* For each view that has been stored, once its group's record follows it. */
void node_failures_see_view(struct coordinator *coordinator, const Rg__View *view);

void node_failures_tick(struct coordinator *coordinator, bool was_out_of_touch);

/* Logs what has come of it. */
void node_failures_see_stored(struct coordinator *coordinator, const Rg__CountedFailure *counted);

#endif
