/* Why a spare that fits its group cannot take a vacancy, and how long it may wait all the same. But for a
 * hold on its node, the planner keeps such a spare out by itself: this file explains that, and ends the wait.
 */
#ifndef DAEMON_CORE_COORDINATOR_ADMISSION_OBSTACLES_H
#define DAEMON_CORE_COORDINATOR_ADMISSION_OBSTACLES_H

#include "daemon/core/coordinator/model/group_state.h"
#include "daemon/core/coordinator/model/spare.h"

/* Whether a member has the spare's GPU, or a spare with a reservation. */
bool obstacles_gpu_is_taken(const struct coordinator *coordinator, const struct group_state *group,
                            const struct spare *spare);

/* Brings the spare's obstacle up to date. Returns whether it has waited in vain, and is to be refused. */
bool obstacles_review(struct coordinator *coordinator, const struct group_state *group, struct spare *spare,
                      char why[TEXT_BYTES_MAX]);

#endif
